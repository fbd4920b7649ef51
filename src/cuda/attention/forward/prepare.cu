#include "cuda/attention/forward/kernels.hpp"
#include "cuda/attention/forward/prepare.cuh"

namespace serrate::cuda {
namespace {

constexpr int kBoundsThreads = 512;

__global__ void __launch_bounds__(kBoundsThreads) attention_block_bounds(const __grid_constant__ AttentionCall call) {
  using Scan = cub::BlockScan<int64_t, kBoundsThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  const auto add = [](int64_t a, int64_t b) { return lesser(a + b, int64_t{1} << 61); };
  wait_for_prior_grid();
  // Every range of sequences but the last is full, and its end is still in the workspace.
  int64_t total = call.first_sequence == 0 ? 0 : call.block_bounds[call.sequences_at_once];
  __syncthreads();
  if (threadIdx.x == 0) call.block_bounds[0] = total;
  for (int first = 0; first < call.sequences; first += kBoundsThreads) {
    const int index = first + static_cast<int>(threadIdx.x);
    Sequence sequence;  // Stays empty if it is at fault, which the next kernel reports.
    if (index < call.sequences) read_sequence(call.problem, call.first_sequence + index, sequence);
    int64_t end = int64_t{sequence.queries} * sequence.keys;
    int64_t added = 0;
    Scan(scan).InclusiveScan(end, end, add, added);
    if (index < call.sequences) call.block_bounds[index + 1] = add(total, end);
    total = add(total, added);
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kScheduleThreads)
    attention_prepare(const __grid_constant__ AttentionCall call, PrepareGrid grid) {
  prepare_and(call, grid, [](int, const Sequence&, int) {});
}

// A sequence that is at fault takes no room.
__device__ __forceinline__ void write_split_line(const AttentionCall& call) {
  const KeySplit& split = call.split;
  using Scan = cub::BlockScan<int64_t, kScheduleThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  int64_t total = 0;
  for (int first = 0; first < call.sequences; first += kScheduleThreads) {
    const int index = first + static_cast<int>(threadIdx.x);
    Sequence sequence;
    int64_t end =
        index < call.sequences && !read_checked(call, index, sequence) ? split.cost(call.problem, sequence) : 0;
    int64_t added = 0;
    Scan(scan).InclusiveSum(end, end, added);
    if (index < call.sequences) {
      split.line[index] = {total + end, sequence.queries, sequence.keys, sequence.first_query, sequence.first_key};
    }
    total += added;
    __threadfence();
    __syncthreads();
  }
}

// Other kernels take a bad page as zeros, and do not wait for this. The split kernel checks its own.
__device__ __forceinline__ void check_pages(const AttentionCall& call, int first, int step) {
  for (int index = first; index < call.sequences; index += step) {
    Sequence sequence;
    if (read_checked(call, index, sequence) || !(call.tiling.is_long(sequence) || call.split.on_hopper)) continue;
    const KeyRange keys = seen_keys(call.problem, sequence);
    const Fault fault = call.problem.cache.pages.check(call.first_sequence + index, keys.begin, keys.end,
                                                       static_cast<int>(threadIdx.x), kScheduleThreads);
    if (fault) report_fault(call.faults, fault);
  }
}

__global__ void __launch_bounds__(kScheduleThreads)
    attention_prepare_cache(const __grid_constant__ AttentionCall call, PrepareGrid grid, int page_blocks) {
  const int from_last = static_cast<int>(gridDim.x - 1 - blockIdx.x);
  if (from_last > page_blocks) return prepare_and(call, grid, [](int, const Sequence&, int) {});
  wait_for_prior_grid();
  if (from_last == page_blocks && call.split) write_split_line(call);
  let_next_grid_start();
  if (from_last < page_blocks) check_pages(call, from_last, page_blocks);
}

}  // namespace

void launch_block_bounds(const Launch& launch, const AttentionCall& call) {
  launch_kernel<attention_block_bounds>(launch, {dim3(1), kBoundsThreads}, call);
}

void launch_prepare(const Launch& launch, const AttentionCall& call) {
  launch_prepare_kernel<attention_prepare>(launch, call);
}

void launch_prepare_cache(const Launch& launch, const AttentionCall& call) {
  const bool checks_pages = call.problem.cache.pages && (call.list != nullptr || call.split.on_hopper);
  const int page_blocks = checks_pages ? lesser(call.sequences, 4 * launch.context.processors()) : 0;
  launch_prepare_kernel<attention_prepare_cache>(launch, call, {.blocks = 1U + page_blocks}, page_blocks);
}

}  // namespace serrate::cuda
