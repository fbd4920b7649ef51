// Adds up the partial sums of split segments, in a fixed order.
//
// Every span but a segment's first has a block (or several, for a large matrix), and they share the matrix's elements
// equally. So each block reads about one matrix's worth, however many spans there are.
#include "cuda/jagged/product_tiles.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRun = 4;  // Neighbouring elements that a thread sums.
constexpr int kLoadsInFlight = 8;
constexpr int kBlockRuns = 1024;
constexpr int kMostBlocksPerSpan = 1024;

template <class W>
__device__ __forceinline__ void operator+=(Vector<W, kRun>& sums, const Vector<W, kRun>& other) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) sums.values[i] += other.values[i];
}

// What one block adds up. It has no work if the split has no spans.
struct MergeTask {
  int64_t segment;
  int64_t first_part;
  int spans;
};

// By a whole warp.
__device__ __forceinline__ MergeTask find_task(const Product& product, const Schedule& schedule, int part) {
  const Line line(product.segments, schedule.partition);
  const Span span = line.has_work(part) ? line.span(part, first_segment(product.segments, line, part)) : Span{};
  if (span.begin == 0 || !span.is_partial()) return {};
  const Split split = line.split(part, span);
  return {span.index, split.first_part, static_cast<int>(split.spans)};
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    product_merge_kernel(const __grid_constant__ Product product, const __grid_constant__ Schedule schedule) {
  using Sums = Vector<Wide<T>, kRun>;
  __shared__ Sums of_threads[kThreads];
  __shared__ MergeTask task;
  // This grid starts once the product has seen the offsets final, so it searches them before it waits.
  let_next_grid_start();
  const int part = static_cast<int>(blockIdx.x) + 1;
  if (warp_index() == 0) {
    const MergeTask found = find_task(product, schedule, part);
    if (lane_index() == 0) task = found;
  }
  __syncthreads();
  if (task.spans == 0) {
    if (part == 1) wait_for_prior_grid();  // This grid must not end before the product.
    return;
  }
  const int spans = task.spans;
  const Split split{task.first_part, spans};
  const int runs = static_cast<int>(product.partial_elements() / kRun);
  const int row_runs = static_cast<int>(product.partial_stride() / kRun);
  const int share = ceil_div<int>(runs, (spans - 1) * gridDim.y);
  const int begin = static_cast<int>((part - split.first_part - 1) * gridDim.y + blockIdx.y) * share;
  const int end = lesser(begin + share, runs);
  // With many spans there are few runs, and groups of threads take the spans in turn.
  const int lanes = lesser(share, kThreads);
  const int groups = lesser(kThreads / lanes, spans);
  const int lane = static_cast<int>(threadIdx.x) % lanes;
  const int group = static_cast<int>(threadIdx.x) / lanes;
  T* const out = static_cast<T*>(product.out.rows.data) + task.segment * product.out.rows.batch_stride;
  const auto load = [&](int index, int run) {
    return static_cast<const Sums*>(schedule.partials)[split.slot(index) * runs + run];
  };
  const auto store = [&](int run, const Sums& sums) {
    const int column = run % row_runs * kRun;
    T* const at = out + run / row_runs * product.out.rows.row_stride + column;
    if constexpr (sizeof(T) < 8) {
      using Values = Vector<T, kRun>;
      if (column + kRun <= product.n && reinterpret_cast<uintptr_t>(at) % sizeof(Values) == 0) {
        *reinterpret_cast<Values*>(at) = Values::of([&](int i) { return sums.values[i]; });
        return;
      }
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (column + i < product.n) at[i] = static_cast<T>(sums.values[i]);
    }
  };
  wait_for_prior_grid();

  if (groups == 1) {
    constexpr int kRunsInFlight = kLoadsInFlight / 2;
    for (int first = begin + static_cast<int>(threadIdx.x); first < end; first += kRunsInFlight * kThreads) {
      Sums sums[kRunsInFlight] = {};
#pragma unroll 2
      for (int index = 0; index < spans; ++index) {
#pragma unroll
        for (int i = 0; i < kRunsInFlight; ++i) sums[i] += load(index, lesser(first + i * kThreads, end - 1));
      }
#pragma unroll
      for (int i = 0; i < kRunsInFlight; ++i) {
        if (first + i * kThreads < end) store(first + i * kThreads, sums[i]);
      }
    }
    return;
  }
  const bool has_run = group < groups && begin + lane < end;
  Sums sums = {};
  for (int first = group; has_run && first < spans; first += kLoadsInFlight * groups) {
    Sums loaded[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      loaded[i] = first + i * groups < spans ? load(first + i * groups, begin + lane) : Sums{};
    }
#pragma unroll
    for (const Sums& term : loaded) sums += term;
  }
  of_threads[threadIdx.x] = sums;
  __syncthreads();
  if (!has_run || group > 0) return;
  for (int other = 1; other < groups; ++other) sums += of_threads[other * lanes + lane];
  store(begin + lane, sums);
}

}  // namespace

void launch_product_merge(const Launch& launch, const Product& product, const Schedule& schedule) {
  const int64_t per_span = ceil_div<int64_t>(product.partial_elements() / kRun, kBlockRuns);
  const dim3 blocks(schedule.partition.parts - 1, lesser<int64_t>(per_span, kMostBlocksPerSpan));
  with_float_type(product.dtype, [&]<class T>(T) {
    launch_kernel<product_merge_kernel<T>>(launch, {blocks, kThreads}, product, schedule);
  });
}

}  // namespace serrate::cuda
