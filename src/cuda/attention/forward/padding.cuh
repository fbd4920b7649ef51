// Zeroing the rows of `out` and `lse` that belong to no sequence. Each function is for a whole warp.
#pragma once

#include "cuda/attention/common/call.hpp"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

template <class Word>
__device__ __forceinline__ void zero_words(char* first, int64_t rows, int64_t stride_bytes, int row_bytes) {
  const int words = row_bytes / static_cast<int>(sizeof(Word));
  const int lane_bits = lesser(32 - __clz(words - 1), 5);
  const int first_row = lane_index() >> lane_bits;
  const int64_t step = stride_bytes << (5 - lane_bits);
#pragma unroll 1
  for (int word = lane_index() & ((1 << lane_bits) - 1); word < words; word += kWarpSize) {
    char* own = first + first_row * stride_bytes + word * sizeof(Word);
#pragma unroll 1
    for (int64_t left = rows - first_row; left > 0; left -= kWarpSize >> lane_bits, own += step) {
      *reinterpret_cast<Word*>(own) = Word{};
    }
  }
}

__device__ __forceinline__ void zero_rows(const AttentionCall& call, int sequence, int head, int64_t first,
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
#pragma unroll 1
  for (int64_t row = lane_index(); row < rows; row += kWarpSize) {
    static_cast<float*>(problem.lse.data)[problem.lse.offset(sequence, first + row, head)] = 0;
  }
}

// This warp's share of the packed rows before the first offset and after the last.
__device__ __forceinline__ void zero_margins(const AttentionCall& call, uint32_t warp, uint32_t warps) {
  const AttentionSide& side = call.problem.query_side;
  const uint32_t heads = call.problem.heads;
  const uint32_t part_shift = 31 - __clz(greater(call.tiling.heads.divide(warps), 1u));
#pragma unroll 1
  for (int margin = 0; margin < 2; ++margin) {
    const int64_t bound = greater<int64_t>(lesser(side.offsets[margin * call.problem.batch], side.rows), 0);
    const int64_t rows = margin == 0 ? bound : side.rows - bound;
    if (rows == 0) continue;
    const int64_t share = ((rows - 1) >> part_shift) + 1;
#pragma unroll 1
    for (uint32_t task = warp; task < heads << part_shift; task += warps) {
      const int64_t first = (task & ((1 << part_shift) - 1)) * share;
      zero_rows(call, 0, static_cast<int>(task >> part_shift), margin * bound + first, lesser(share, rows - first));
    }
  }
}

// This warp's share of the padding that the first kernel leaves to the second. Each lane looks at a head of its own.
__device__ __forceinline__ void zero_later_padding(const AttentionCall& call, uint32_t warp, uint32_t warps) {
  const uint32_t heads = call.problem.heads;
  const uint32_t tasks = call.sequences * heads;
#pragma unroll 1
  for (uint32_t start = warp; start < tasks; start += kWarpSize * warps) {
    const uint32_t own = start + lane_index() * warps;
    Sequence sequence;
    const bool has_padding =
        own < tasks && !read_sequence(call.problem, call.first_sequence + call.tiling.heads.divide(own), sequence) &&
        sequence.queries < sequence.query_slot && call.pads_later(sequence);
    const int64_t first = sequence.first_query + sequence.queries;
    const int64_t rows = sequence.query_slot - sequence.queries;
#pragma unroll 1
    for (uint32_t lanes = __ballot_sync(kAllLanes, has_padding); lanes != 0; lanes &= lanes - 1) {
      const int lane = __ffs(lanes) - 1;
      const uint32_t task = start + lane * warps;
      const uint32_t index = call.tiling.heads.divide(task);
      zero_rows(call, call.first_sequence + index, task - index * heads, __shfl_sync(kAllLanes, first, lane),
                __shfl_sync(kAllLanes, rows, lane));
    }
  }
}

}  // namespace serrate::cuda
