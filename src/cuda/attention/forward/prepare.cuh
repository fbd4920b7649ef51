// The shell of a call's first kernel.
//
// Block 0       writes the work list
// Next blocks   zero the packed rows before the first offset and after the last
// The rest      a warp or a block for each sequence and head: zeroes its padding, and computes it if it is short
//
// Those warps check only their own sequence, so they need not wait for the list. The second kernel starts as soon as
// the list is written and there is room, while the last of them still run. Where few of those tasks are likely to have
// work, a smaller grid looks for them.
#pragma once

#include "cuda/attention/common/layout.hpp"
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

struct PrepareGrid {
  uint32_t margin_blocks;
  uint32_t task_stride;  // From one task of a warp or block to its next; 0 if each has only one.
};

// Whether no sequence from `index` on has rows. Only holds() waits for the offsets.
class SpareTest {
 public:
  __device__ __forceinline__ SpareTest(const AttentionCall& call, bool is_needed, uint32_t index) {
    if (!is_needed || !call.has_spare_offsets) return;
    const IndexArray& offsets = call.problem.query_side.offsets;
    own_ = offsets.words(call.first_sequence + lesser<uint32_t>(index, call.sequences))[0];
    last_ = offsets.words(call.problem.batch)[0];
  }

  // Offsets that differ only in their high words are at fault.
  __device__ __forceinline__ bool holds() const { return own_ == last_; }

 private:
  uint32_t own_ = 0;
  uint32_t last_ = 1;
};

// The first task that has work, of `task` and those a multiple of `stride` later; or one past the last sequence.
static __device__ __noinline__ uint32_t next_task(const AttentionCall& call, uint32_t task, uint32_t stride) {
  const uint32_t tasks = call.sequences * call.problem.heads;
  for (; task < tasks; task += kWarpSize * stride) {
    const uint32_t own = task + lane_index() * stride;
    Sequence sequence;
    const SpareTest spare(call, true, call.tiling.heads.divide(own));
    if (own < tasks) static_cast<void>(read_checked(call, call.tiling.heads.divide(own), sequence));
    const bool pads = sequence.queries < sequence.query_slot && !call.pads_later(sequence);
    const uint32_t busy = __ballot_sync(kAllLanes, pads || (sequence.queries > 0 && call.tiling.is_short(sequence)));
    if (busy != 0) return task + (__ffs(busy) - 1) * stride;
    if (__any_sync(kAllLanes, spare.holds())) break;
  }
  return tasks;
}

// attend(sequence's index, sequence, head) is called by kTaskWarps whole warps. Without kMayLook, the grid has no
// task_stride, which frees its registers.
template <int kTaskWarps = 1, bool kMayLook = true, class Attend>
__device__ __forceinline__ void prepare_and(const AttentionCall& call, PrepareGrid grid, Attend&& attend) {
  wait_for_prior_grid();
  if (blockIdx.x == 0) [[likely]] {  // The next kernel waits for this, so its code comes first, and is fetched first.
    const int checked = write_work_list(call);
    __threadfence();
    __syncthreads();
    let_next_grid_start();
    return check_spare_offsets(call, checked);
  }
  let_next_grid_start();
  const uint32_t warp = (blockIdx.x - 1) * kPrepareWarps + warp_index();
  if (blockIdx.x <= grid.margin_blocks) return zero_margins_apart(call, warp, grid.margin_blocks * kPrepareWarps);
#pragma unroll 1
  for (uint32_t task = (warp - grid.margin_blocks * kPrepareWarps) / kTaskWarps;;) {
    const int place = static_cast<int>(call.tiling.heads.divide(task));
    const int head = static_cast<int>(task) - place * call.problem.heads;
    // The kernel before has left the last rows in L2, and the one after starts with the first.
    const int index = kMayLook && grid.task_stride != 0 ? place : call.sequences - 1 - place;
    // Read beside the sequence's own offsets, so that no warp waits twice.
    const SpareTest next(call, kMayLook && grid.task_stride != 0, call.tiling.heads.divide(task + grid.task_stride));
    Sequence sequence;
    if (place >= call.sequences || read_checked(call, index, sequence)) return;
    const bool is_last = !kMayLook || grid.task_stride == 0 || next.holds();
    if (sequence.queries < sequence.query_slot && warp % kTaskWarps == 0 && !call.pads_later(sequence)) {
      zero_rows_apart(call, call.first_sequence + index, head, sequence.first_query + sequence.queries,
                      sequence.query_slot - sequence.queries);
    }
    const bool has_work = sequence.queries > 0 && call.tiling.is_short(sequence);
    if (has_work) attend(call.first_sequence + index, sequence, head);
    if (is_last) return;
    kTaskWarps == 1 ? __syncwarp() : __syncthreads();
    task += grid.task_stride;
    if (!has_work) task = uniform(next_task(call, task, grid.task_stride));
  }
}

// Under spare offsets the lengths are unknown, and this many blocks on each multiprocessor still balance the work.
inline constexpr int kSpareBlocks = 24;

// The most blocks for tasks that a multiprocessor is given, or 0 for any number.
inline int most_task_blocks(const AttentionCall& call) {
  constexpr int kOneWave = 4;
  const AttentionProblem& problem = call.problem;
  if (call.has_spare_offsets) return kSpareBlocks;
  const bool is_mostly_long =
      total_rows(problem.query_side, problem.batch) >= 2 * call.tiling.short_limit * problem.batch;
  // The portable kernel needs the L1 cache, which it gets only where this one has left a multiprocessor.
  return call.on_hopper && is_mostly_long && !problem.query_side.lengths ? kOneWave : 0;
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
  const uint32_t wanted = ceil_div<uint32_t>(tasks, kPrepareWarps / kTaskWarps);
  const uint32_t most = most_task_blocks(call) * launch.context.processors();
  const bool looks = most != 0 && wanted > most;
  const uint32_t blocks = 1 + margin_blocks + (looks ? most : wanted) + more.blocks;
  launch_kernel<kKernel>(launch, {dim3(blocks), kScheduleThreads, more.shared_bytes}, call,
                         PrepareGrid{margin_blocks, looks ? most * (kPrepareWarps / kTaskWarps) : 0}, extras...);
}

}  // namespace serrate::cuda
