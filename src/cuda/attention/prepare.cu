#include "cuda/attention/kernels.hpp"
#include "cuda/attention/prepare.cuh"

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

}  // namespace

void launch_block_bounds(const Launch& launch, const AttentionCall& call) {
  launch_kernel<attention_block_bounds>(launch, {dim3(1), kBoundsThreads}, call);
}

void launch_prepare(const Launch& launch, const AttentionCall& call) {
  launch_prepare_kernel<attention_prepare>(launch, call);
}

}  // namespace serrate::cuda
