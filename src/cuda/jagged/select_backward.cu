// The gradient of a selection. The entries are sorted by segment, so that each row of the gradient gathers its
// repeats in their order and nothing is added atomically.
#include <cub/block/block_merge_sort.cuh>
#include <utility>

#include "cuda/jagged/jagged.hpp"
#include "cuda/jagged/segments.cuh"
#include "cuda/jagged/values.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerProcessor = 8;
constexpr int kColumnsPerLane = 4;
constexpr int kKeysPerThread = 8;

// A key is a segment in the high half and an entry in the low.
constexpr int kEntryBits = 32;
constexpr uint64_t kEntryMask = (uint64_t{1} << kEntryBits) - 1;

// One block, so that it can tell which bad entry is the first. A bad one sorts after every segment.
__global__ void __launch_bounds__(1024) keys_kernel(const Selection selection, uint64_t* keys, const FaultSink faults) {
  __shared__ int first_bad;
  if (threadIdx.x == 0) first_bad = INT32_MAX;
  __syncthreads();
  wait_for_prior_grid();
  int64_t index;
  Segment taken;
  for (int entry = static_cast<int>(threadIdx.x); entry < selection.count; entry += static_cast<int>(blockDim.x)) {
    if (read_entry(selection, entry, index, taken)) {
      atomicMin(&first_bad, entry);
      index = selection.segments.count;
    }
    keys[entry] = static_cast<uint64_t>(index) << kEntryBits | entry;
  }
  __syncthreads();
  if (threadIdx.x == 0 && first_bad != INT32_MAX) report_fault(faults, read_entry(selection, first_bad, index, taken));
}

// A warp takes `warp_rows` rows, a power of two, and shares its lanes among them.
template <class T>
__global__ void __launch_bounds__(kThreads)
    gather_kernel(const __grid_constant__ SelectBackwardProblem problem, const uint64_t* keys, const int warp_rows) {
  const Selection& selection = problem.selection;
  begin_grid(selection.segments);
  const Worker worker = grid_worker(kThreads);
  const int lanes = kWarpSize / warp_rows;
  for (int64_t base = worker.index / kWarpSize * warp_rows; base < selection.segments.rows;
       base += worker.count / kWarpSize * warp_rows) {
    const int64_t row = base + lane_index() / lanes;
    Segment segment;
    const int64_t index = segment_of_row(selection.segments, row, segment);
    if (row >= selection.segments.rows) continue;
    const auto segment_of = [&](int64_t place) { return static_cast<int64_t>(keys[place] >> kEntryBits); };
    const int64_t first = search_from(-1, selection.count, index - 1, segment_of) + 1;
    T* const out = static_cast<T*>(problem.grad_values.data) + row * problem.grad_values.row_stride;
    for (int64_t column = lane_index() % lanes; column < problem.width; column += kColumnsPerLane * lanes) {
      Wide<T> sums[kColumnsPerLane] = {};
      for (int64_t place = first; place < selection.count && segment_of(place) == index; ++place) {
        const auto entry = static_cast<int64_t>(keys[place] & kEntryMask);
        const int64_t position = row - segment.first - (selection.starts ? selection.starts[entry] : 0);
        const int64_t source = clamped_offset(problem.out_segments, entry) + position;
        if (position < 0 || source >= clamped_offset(problem.out_segments, entry + 1)) continue;
        const T* const in = static_cast<const T*>(problem.grad_out.data) + source * problem.grad_out.row_stride;
#pragma unroll
        for (int i = 0; i < kColumnsPerLane; ++i) {
          if (column + i * lanes < problem.width) sums[i] += static_cast<Wide<T>>(in[column + i * lanes]);
        }
      }
#pragma unroll
      for (int i = 0; i < kColumnsPerLane; ++i) {
        if (column + i * lanes < problem.width) out[column + i * lanes] = static_cast<T>(sums[i]);
      }
    }
  }
}

__global__ void __launch_bounds__(kThreads) sort_tiles_kernel(uint64_t* keys, int64_t count) {
  using Sort = cub::BlockMergeSort<uint64_t, kThreads, kKeysPerThread>;
  __shared__ Sort::TempStorage storage;
  wait_for_prior_grid();
  let_next_grid_start();
  const int64_t first = grid_worker(kThreads).index * kKeysPerThread;
  uint64_t own[kKeysPerThread];
#pragma unroll
  for (int i = 0; i < kKeysPerThread; ++i) own[i] = first + i < count ? keys[first + i] : UINT64_MAX;
  Sort(storage).Sort(own, [](uint64_t a, uint64_t b) { return a < b; });
#pragma unroll
  for (int i = 0; i < kKeysPerThread; ++i) {
    if (first + i < count) keys[first + i] = own[i];
  }
}

// Merges sorted runs in pairs. No two keys are equal, so a key moves up by the smaller ones in the other run.
__global__ void __launch_bounds__(kThreads)
    merge_runs_kernel(const uint64_t* from, uint64_t* to, int64_t count, int64_t run) {
  wait_for_prior_grid();
  let_next_grid_start();
  const int64_t place = grid_worker(kThreads).index;
  if (place >= count) return;
  const uint64_t key = from[place];
  const int64_t other = (place & -run) ^ run;
  int64_t smaller = 0;
  for (int64_t step = run; step > 0; step /= 2) {
    const int64_t more = smaller + step;
    if (more <= run && other + more <= count && from[other + more - 1] < key) smaller = more;
  }
  to[(place & ~run) + smaller] = key;
}

// Returns where the sorted keys are. Not cub::DeviceMergeSort: in CUDA 13.0 its merge kernel reads the partitions
// before it waits for the kernel that writes them.
const uint64_t* sort_keys(const Launch& launch, SortPlan plan, int64_t count) {
  constexpr int64_t kTileKeys = kThreads * kKeysPerThread;
  launch_kernel<sort_tiles_kernel>(launch, {dim3(ceil_div(count, kTileKeys)), kThreads}, plan.keys, count);
  for (int64_t run = kTileKeys; run < count; run *= 2) {
    launch_kernel<merge_runs_kernel>(launch, {dim3(ceil_div<int64_t>(count, kThreads)), kThreads}, plan.keys,
                                     plan.spare, count, run);
    std::swap(plan.keys, plan.spare);
  }
  return plan.keys;
}

}  // namespace

SortPlan plan_jagged(const Context&, const SelectBackwardProblem& problem, Arena& arena) {
  return {arena.take<uint64_t>(problem.selection.count), arena.take<uint64_t>(problem.selection.count)};
}

void jagged(const Launch& launch, const SelectBackwardProblem& problem, const SortPlan& plan) {
  const Selection& selection = problem.selection;
  launch_offsets_check(launch, selection.segments);
  launch_offsets_check(launch, problem.out_segments, kBadOutOffset);
  launch_kernel<keys_kernel>(launch, {dim3(1), 1024}, selection, plan.keys, launch.faults);
  if (selection.segments.rows == 0 || problem.width == 0) return;
  const uint64_t* keys =
      selection.indices && selection.count > 1 ? sort_keys(launch, plan, selection.count) : plan.keys;
  int warp_rows = kWarpSize;
  while (warp_rows > 2 && kWarpSize / warp_rows * kColumnsPerLane < problem.width) warp_rows /= 2;
  const int64_t blocks = lesser(ceil_div<int64_t>(selection.segments.rows, warp_rows * kThreads / kWarpSize),
                                int64_t{kBlocksPerProcessor} * launch.context.processors());
  with_float_type(problem.dtype, [&]<class T>(T) {
    launch_kernel<gather_kernel<T>>(launch, {dim3(blocks), kThreads}, problem, keys, warp_rows);
  });
}

}  // namespace serrate::cuda
