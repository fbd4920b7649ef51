// The shell of a call's first kernel.
//
// Block 0       writes the work list
// Next blocks   zero the packed rows before the first offset and after the last
// The rest      a warp or a block for each sequence and head: zeroes its padding, and computes it if it is short
//
// Those warps check only their own sequence, so they need not wait for the list. The second kernel starts as soon as
// the list is written and there is room, while the last of them still run.
#pragma once

#include "cuda/attention/forward/padding.cuh"
#include "cuda/attention/forward/work_writer.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

inline constexpr int kPrepareWarps = kScheduleThreads / kWarpSize;

// Out of line, so that they cost the short sequences no registers.
static __device__ __noinline__ void zero_margins_apart(const AttentionCall& call, uint32_t warp, uint32_t warps) {
  zero_margins(call, warp, warps);
}
static __device__ __noinline__ void zero_rows_apart(const AttentionCall& call, int sequence, int head, int64_t first,
                                                    int64_t rows) {
  zero_rows(call, sequence, head, first, rows);
}

// attend(sequence's index, sequence, head) is called by kTaskWarps whole warps.
template <int kTaskWarps = 1, class Attend>
__device__ __forceinline__ void prepare_and(const AttentionCall& call, uint32_t margin_blocks, Attend&& attend) {
  wait_for_prior_grid();
  if (blockIdx.x == 0) {
    write_work_list(call);
    __threadfence();
    __syncthreads();
    let_next_grid_start();
    return;
  }
  let_next_grid_start();
  const uint32_t warp = (blockIdx.x - 1) * kPrepareWarps + warp_index();
  if (blockIdx.x <= margin_blocks) return zero_margins_apart(call, warp, margin_blocks * kPrepareWarps);
  const uint32_t task = (warp - margin_blocks * kPrepareWarps) / kTaskWarps;
  const int index = static_cast<int>(call.tiling.heads.divide(task));
  const int head = static_cast<int>(task) - index * call.problem.heads;
  Sequence sequence;
  if (index >= call.sequences || read_checked(call, index, sequence)) return;
  if (sequence.queries < sequence.query_slot && warp % kTaskWarps == 0 && !call.pads_later(sequence)) {
    zero_rows_apart(call, call.first_sequence + index, head, sequence.first_query + sequence.queries,
                    sequence.query_slot - sequence.queries);
  }
  if (sequence.queries > 0 && call.tiling.is_short(sequence)) attend(call.first_sequence + index, sequence, head);
}

struct PrepareExtras {
  uint32_t blocks = 0;  // The last ones, which are the kernel's own and must not call prepare_and().
  int shared_bytes = 0;
};

template <auto kKernel, int kTaskWarps = 1, class... Extras>
void launch_prepare_kernel(const Launch& launch, const AttentionCall& call, PrepareExtras more = {},
                           const Extras&... extras) {
  constexpr int64_t kHeadRowsPerBlock = 1024;
  const AttentionSide& side = call.problem.query_side;
  const bool has_margins = side.offsets && call.first_sequence == 0;
  const bool has_tasks = side.lengths || call.tiling.short_limit > 0;
  const auto margin_blocks = static_cast<uint32_t>(lesser<int64_t>(
      has_margins ? ceil_div(side.rows * call.problem.heads, kHeadRowsPerBlock) : 0, launch.context.processors()));
  const uint32_t tasks = has_tasks ? call.sequences * call.problem.heads : 0;
  const uint32_t blocks = 1 + margin_blocks + ceil_div<uint32_t>(tasks, kPrepareWarps / kTaskWarps);
  launch_kernel<kKernel>(launch, {dim3(blocks + more.blocks), kScheduleThreads, more.shared_bytes}, call, margin_blocks,
                         extras...);
}

}  // namespace serrate::cuda
