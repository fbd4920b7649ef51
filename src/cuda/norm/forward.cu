#include <bit>

#include "core/error.hpp"
#include "cuda/norm/forward.cuh"
#include "cuda/norm/norm.hpp"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kMostPackets = 4;
constexpr int64_t kBytesAhead = 3 << 20;
constexpr int64_t kCachedResultBytes = 32 << 20;
constexpr int64_t kNarrowRowBytes = 512;  // Up to here, more threads with fewer packets touch fewer lines in each load.

constexpr int kLooseElements = 8;  // That a thread of an elementwise kernel holds.

// Two blocks on a multiprocessor hide each other's waits, so a cluster is chosen before a block reaches its limit.
RowSplit split_of(const Context& context, int64_t width, bool has_edges, int pack, int packets, int threads) {
  return split_row(width, has_edges,
                   {pack, packets, threads, context.is_hopper() ? kMostClusterBlocks : 1, threads / 2});
}

// How the kernels for wide rows divide one.
RowSplit wide_split(const Context& context, const NormProblem& problem, bool is_large) {
  return split_of(context, problem.width, false, kPacketBytes / size_of(problem.dtype), kMostPackets,
                  most_threads(is_large));
}

bool any_edges(const NormProblem& problem) {
  bool found = has_edges(problem, problem.x, problem.residual, problem.sum, problem.out, problem.scale, problem.bias,
                         problem.x_bias);
  for (const Lookup& lookup : problem.lookups) {
    found |= !is_aligned(StridedRows{const_cast<void*>(lookup.table), lookup.entry_stride, problem.dtype});
  }
  return found;
}

// The leanest kind of kernel that can do the work.
Options options_for(const Context& context, const NormProblem& problem, bool has_edges) {
  const bool is_long = wide_split(context, problem, has_edges).needs_passes();
  const bool is_int8 = static_cast<bool>(problem.out_scales);
  if (problem.dropout || problem.x_bias || int{is_long} + int{is_int8} + int{has_edges} > 1 ||
      has_folds(problem.x, problem.residual, problem.sum, problem.out, problem.mean, problem.variance,
                problem.out_scales)) {
    return Options::kAll;
  }
  return is_long ? Options::kPasses : is_int8 ? Options::kInt8 : Options::kPlain;
}

template <class T, int kPackets, Edges kEdges, Options kOptions, class Source = TensorSource, int kLanes = 0>
void launch_passes(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  using Config = NormConfig<T, kPackets, kEdges, kOptions, kLanes>;
  const RowSplit split = split_of(launch.context, problem.width, Config::kEdges && any_edges(problem), Config::kPack,
                                  kPackets, most_threads(Config::kGeneral || Config::kEdges));
  const int64_t blocks = ceil_div(problem.rows, int64_t{1} << split.log2_groups) * split.chunks;
  if (blocks > INT32_MAX) throw Error(SERRATE_ERROR_UNSUPPORTED, "a GPU norm takes rows for at most 2^31 - 1 blocks");
  const int64_t block_bytes =
      (int64_t{split.chunk_columns} << split.log2_groups) * sizeof(T) * (problem.residual ? 2 : 1);
  // Rows with a residual keep enough loads in flight by themselves, unless edges take the registers. So nearly do
  // narrow ones, which gain only if one request covers a block's.
  const bool is_one_piece = kLanes > 0 && problem.x.fold_count == 0 && problem.x.stride == problem.width;
  const bool is_wide = kLanes == 0 && problem.width * sizeof(T) > kNarrowRowBytes;
  const bool gains = Config::kEdges || (!problem.residual && (is_wide || is_one_piece));
  const auto blocks_ahead =
      gains ? round_up(static_cast<uint32_t>(kBytesAhead / block_bytes), split.cluster_blocks()) : 0;
  // A result that fits in L2 should stay there for the next kernel, in place of the inputs.
  const bool fits =
      problem.rows * problem.width * size_of(problem.dtype) <= kCachedResultBytes && !split.needs_passes();
  NormCall call{.split = split,
                .runs_backwards = split.chunks == 1,
                .blocks_ahead = blocks_ahead,
                .first_wave = static_cast<uint32_t>(launch.context.processors() * 2048 / split.block_threads()),
                .eviction = fits ? Eviction::kFirst : Eviction::kNormal,
                .inverse_width = 1 / static_cast<double>(problem.width),
                .summaries = plan.row_scratch,
                .faults = launch.faults,
                .problem = problem};
  const auto run_pass = [&](NormPass pass) {
    call.pass = pass;
    launch_kernel<norm_kernel<Config, Source>>(launch, {dim3(blocks), split.block_threads(), 0, split.cluster_blocks()},
                                               call);
    call.runs_backwards = !call.runs_backwards;
  };
  if (!split.needs_passes()) return run_pass(NormPass::kWhole);
  if (problem.out) run_pass(NormPass::kMoments);
  if (problem.out_scales) run_pass(NormPass::kLargest);
  run_pass(NormPass::kResult);
}

// Whether the lanes of a warp that a row needs anyway can hold it in three. A fourth would cost as if it were full.
template <class T>
bool fills_three_packets(int64_t width) {
  const int64_t packets = ceil_div<int64_t>(width, kPackOf<T>);
  const int64_t lanes = packets > kMostPackets * kWarpSize
                            ? round_up<int64_t>(ceil_div<int64_t>(packets, kMostPackets), kWarpSize)
                            : std::bit_ceil<uint64_t>(ceil_div<int64_t>(packets, kMostPackets));
  return packets <= 3 * lanes;
}

// The heads of a projection's columns are rows with one fold.
bool suits_head_kernels(const NormProblem& problem) {
  return !problem.dropout && !problem.x_bias && !problem.out_scales && problem.rows <= INT32_MAX &&
         problem.x.fold_count <= 1 &&
         !has_folds(problem.residual, problem.sum, problem.out, problem.mean, problem.variance);
}

template <class T>
auto choose_plain_kernel(int64_t width, bool has_edges) {
  constexpr Options kPlain = Options::kPlain;
  if (!has_edges) {
    if (width * sizeof(T) <= kNarrowRowBytes) return launch_passes<T, 2, Edges::kNone, kPlain>;
    if constexpr (sizeof(T) == 2) {
      if (fills_three_packets<T>(width)) return launch_passes<T, 3, Edges::kNone, kPlain>;
    }
    return launch_passes<T, kMostPackets, Edges::kNone, kPlain>;
  }
  if (width <= kLooseElements * kWarpSize) return launch_passes<T, kLooseElements, Edges::kElementwise, kPlain>;
  if constexpr (kLooseElements < 2 * kPackOf<T>) {
    if (width <= 2 * kPackOf<T> * kWarpSize) return launch_passes<T, 2, Edges::kAny, kPlain>;
  }
  return launch_passes<T, kMostPackets, Edges::kAny, kPlain>;
}

template <class T>
auto choose_kernel(const Context& context, const NormProblem& problem) {
  constexpr Options kPlain = Options::kPlain;
  if constexpr (sizeof(T) == 2) {
    const bool is_lean = !any_edges(problem);
    if (is_lean && problem.lookup_count == 0 && suits_head_kernels(problem)) {
      if (problem.width == 64) return launch_passes<T, 2, Edges::kNone, kPlain, TensorSource, 4>;
      if (problem.width == 128) return launch_passes<T, 2, Edges::kNone, kPlain, TensorSource, 8>;
      if (problem.width == 256) return launch_passes<T, 2, Edges::kNone, kPlain, TensorSource, 16>;
    }
    if (is_lean && problem.lookup_count > 0 && problem.width <= 3 * kPackOf<T> * 512 &&
        options_for(context, problem, false) == kPlain) {
      return launch_passes<T, 3, Edges::kNone, kPlain, LookupSource>;
    }
  }
  if (problem.lookup_count > 0) return launch_passes<T, kMostPackets, Edges::kAny, Options::kAll, LookupSource>;
  if constexpr (!std::is_same_v<T, double>) {
    const bool edges = any_edges(problem);
    const Options options = options_for(context, problem, edges);
    if (options == Options::kPasses) return launch_passes<T, kMostPackets, Edges::kNone, Options::kPasses>;
    if (options == Options::kInt8) return launch_passes<T, kMostPackets, Edges::kNone, Options::kInt8>;
    if (options == Options::kPlain) return choose_plain_kernel<T>(problem.width, edges);
    if (!edges) return launch_passes<T, kMostPackets, Edges::kNone, Options::kAll>;
  }
  return launch_passes<T, kMostPackets, Edges::kAny, Options::kAll>;
}

}  // namespace

NormPlan plan_norm(const Context& context, const NormProblem& problem, Arena& arena) {
  const RowSplit split = wide_split(context, problem, true);
  return {arena.take<ChunkSummary<double>>(split.needs_passes() ? problem.rows * split.chunks : 0)};
}

void norm(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  if (problem.rows == 0) return;
  with_float_type(problem.dtype, [&]<class T>(T) { choose_kernel<T>(launch.context, problem)(launch, problem, plan); });
}

}  // namespace serrate::cuda
