// The shell of a call's first kernel.
//
// Block 0       writes the work list
// Next blocks   zero the packed rows before the first offset and after the last
// The rest      a warp for each sequence and head: zeroes its padding, and computes it if it is short
//
// Those warps check only their own sequence, so they need not wait for the list. The second kernel starts as soon as
// the list is written and there is room, while the last of them still run.
#pragma once

#include "cuda/attention/schedule.cuh"
#include "cuda/device/grid_order.cuh"
#include "cuda/device/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

inline constexpr int kPrepareWarps = kScheduleThreads / kWarpSize;

template <class Word>
__device__ __forceinline__ void zero_words(char* first, int64_t rows, int64_t stride_bytes, int row_bytes) {
  const int words = row_bytes / static_cast<int>(sizeof(Word));
  const int lane_bits = lesser(32 - __clz(words - 1), 5);
  for (int64_t row = lane_index() >> lane_bits; row < rows; row += kWarpSize >> lane_bits) {
    for (int word = lane_index() & ((1 << lane_bits) - 1); word < words; word += kWarpSize) {
      reinterpret_cast<Word*>(first + row * stride_bytes)[word] = Word{};
    }
  }
}

// One warp zeroes rows of one head, in `out` and in `lse`.
static __device__ __noinline__ void zero_rows(const AttentionCall& call, int sequence, int head, int64_t first,
                                              int64_t rows) {
  const AttentionProblem& problem = call.problem;
  const int element = size_of(problem.dtype);
  char* out = static_cast<char*>(problem.out.data) + problem.out.offset(sequence, first, head) * element;
  if (call.output_aligned) {
    zero_words<uint4>(out, rows, problem.out.row_stride * element, problem.value_dim * element);
  } else {
    zero_words<uint16_t>(out, rows, problem.out.row_stride * element, problem.value_dim * element);
  }
  if (problem.lse.data == nullptr) return;
  for (int64_t row = lane_index(); row < rows; row += kWarpSize) {
    static_cast<float*>(problem.lse.data)[problem.lse.offset(sequence, first + row, head)] = 0;
  }
}

__device__ __forceinline__ void zero_margins(const AttentionCall& call, uint32_t warp, uint32_t warps) {
  const AttentionSide& side = call.problem.query_side;
  const auto clamped = [&](int64_t index) { return greater<int64_t>(lesser(side.offsets[index], side.rows), 0); };
  const int64_t begin = clamped(0);
  const int64_t end = clamped(call.problem.batch);
  const uint32_t heads = call.problem.heads;
  const uint32_t parts = greater(warps / heads, 1u);
  for (int margin = 0; margin < 2; ++margin) {
    const int64_t rows = margin == 0 ? begin : side.rows - end;
    if (rows == 0) continue;
    const int64_t share = ceil_div<int64_t>(rows, parts);
    for (uint32_t task = warp; task < parts * heads; task += warps) {
      const int64_t first = task / heads * share;
      zero_rows(call, 0, static_cast<int>(task % heads), (margin == 0 ? 0 : end) + first, lesser(share, rows - first));
    }
  }
}

// attend(sequence's index, sequence, head) is called by a whole warp.
template <class Attend>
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
  if (blockIdx.x <= margin_blocks) return zero_margins(call, warp, margin_blocks * kPrepareWarps);
  const uint32_t task = warp - margin_blocks * kPrepareWarps;
  const int index = static_cast<int>(task / call.problem.heads);
  const int head = static_cast<int>(task % call.problem.heads);
  Sequence sequence;
  if (index >= call.sequences || read_checked(call, index, sequence)) return;
  if (sequence.queries < sequence.query_slot) {
    zero_rows(call, call.first_sequence + index, head, sequence.first_query + sequence.queries,
              sequence.query_slot - sequence.queries);
  }
  if (sequence.queries > 0 && call.tiling.is_short(sequence)) attend(call.first_sequence + index, sequence, head);
}

// The last `extra_blocks` are the kernel's own, and must not call prepare_and().
template <auto kKernel, class... Extras>
void launch_prepare_kernel(const Launch& launch, const AttentionCall& call, uint32_t extra_blocks = 0,
                           const Extras&... extras) {
  constexpr int64_t kHeadRowsPerBlock = 1024;
  const AttentionSide& side = call.problem.query_side;
  const bool has_margins = side.offsets && call.first_sequence == 0;
  const bool has_tasks = side.lengths || call.tiling.short_limit > 0;
  const auto margin_blocks = static_cast<uint32_t>(lesser<int64_t>(
      has_margins ? ceil_div(side.rows * call.problem.heads, kHeadRowsPerBlock) : 0, launch.context.processors()));
  const uint32_t tasks = has_tasks ? call.sequences * call.problem.heads : 0;
  const uint32_t blocks = 1 + margin_blocks + ceil_div<uint32_t>(tasks, kPrepareWarps);
  launch_kernel<kKernel>(launch, {dim3(blocks + extra_blocks), kScheduleThreads}, call, margin_blocks, extras...);
}

}  // namespace serrate::cuda
