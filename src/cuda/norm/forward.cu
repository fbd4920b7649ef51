#include "core/error.hpp"
#include "cuda/norm/forward.cuh"
#include "cuda/norm/norm.hpp"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kMostPackets = 4;
constexpr int kChunkThreads = 256;
constexpr int64_t kBytesAhead = 4 << 20;

RowSplit split_of(const NormProblem& problem, bool has_edges, int packets, int threads) {
  return split_row(problem.width, has_edges, {kPacketBytes / size_of(problem.dtype), packets, threads, kChunkThreads});
}

bool any_edges(const NormProblem& problem) {
  bool found = has_edges(problem, problem.x, problem.residual, problem.sum, problem.out, problem.scale, problem.bias,
                         problem.x_bias);
  for (const Lookup& lookup : problem.lookups) {
    found |= !is_aligned(StridedRows{const_cast<void*>(lookup.table), lookup.entry_stride, problem.dtype});
  }
  return found;
}

bool is_plain(const NormProblem& problem, bool has_edges) {
  return !problem.dropout && !problem.x_bias && !problem.out_scales &&
         split_of(problem, has_edges, kMostPackets, most_threads(has_edges)).chunks == 1 &&
         !has_folds(problem.x, problem.residual, problem.sum, problem.out, problem.mean, problem.variance);
}

// For plain, aligned rows: the count that leaves the fewest registers unused.
int packets_for(const NormProblem& problem) {
  const auto held = [&](int packets) {
    const RowSplit split = split_of(problem, false, packets, most_threads(false));
    return split.chunks > 1 ? INT32_MAX : split.threads * packets;
  };
  if (problem.width * size_of(problem.dtype) <= 128) return 2;
  return held(3) < held(kMostPackets) ? 3 : kMostPackets;
}

template <class T, int kPackets, Edges kEdges, Options kOptions, class Source = TensorSource>
void launch_passes(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  using Config = NormConfig<T, kPackets, kEdges, kOptions>;
  const RowSplit split =
      split_of(problem, any_edges(problem), kPackets, most_threads(Config::kGeneral || Config::kEdges));
  const int64_t blocks = ceil_div(problem.rows, int64_t{1} << split.log2_groups) * split.chunks;
  if (blocks > INT32_MAX) throw Error(SERRATE_ERROR_UNSUPPORTED, "a GPU norm takes rows for at most 2^31 - 1 blocks");
  const auto rows_ahead = static_cast<int32_t>(split.chunks > 1 ? 0 : kBytesAhead / (problem.width * sizeof(T)));
  NormCall call{split,         {},     false, rows_ahead, 1 / static_cast<double>(problem.width), plan.row_scratch,
                launch.faults, problem};
  const auto run_pass = [&](NormPass pass) {
    call.pass = pass;
    launch_kernel<norm_kernel<Config, Source>>(launch, {dim3(blocks), split.block_threads()}, call);
    call.runs_backwards = !call.runs_backwards;
  };
  if (split.chunks == 1) return run_pass(NormPass::kWhole);
  if (problem.out) run_pass(NormPass::kMoments);
  if (problem.out_scales) run_pass(NormPass::kLargest);
  run_pass(NormPass::kResult);
}

template <class T>
auto choose_kernel(const NormProblem& problem) {
  if (problem.lookup_count > 0) return launch_passes<T, kMostPackets, Edges::kAny, Options::kAll, LookupSource>;
  if constexpr (!std::is_same_v<T, double>) {
    const bool edges = any_edges(problem);
    if (is_plain(problem, edges)) {
      if (edges) return launch_passes<T, kMostPackets, Edges::kAny, Options::kPlain>;
      const int packets = packets_for(problem);
      if (packets == 2) return launch_passes<T, 2, Edges::kNone, Options::kPlain>;
      if (packets == 3) return launch_passes<T, 3, Edges::kNone, Options::kPlain>;
      return launch_passes<T, kMostPackets, Edges::kNone, Options::kPlain>;
    }
    if (!edges) return launch_passes<T, kMostPackets, Edges::kNone, Options::kAll>;
  }
  return launch_passes<T, kMostPackets, Edges::kAny, Options::kAll>;
}

}  // namespace

NormPlan plan_norm(const Context&, const NormProblem& problem, Arena& arena) {
  const int64_t chunks = split_of(problem, false, kMostPackets, most_threads(true)).chunks;
  return {arena.take<ChunkSummary<double>>(chunks == 1 ? 0 : problem.rows * chunks)};
}

void norm(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  if (problem.rows == 0) return;
  with_float_type(problem.dtype, [&]<class T>(T) { choose_kernel<T>(problem)(launch, problem, plan); });
}

}  // namespace serrate::cuda
