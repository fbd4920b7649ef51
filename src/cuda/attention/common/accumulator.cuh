// Where a lane's values lie. Every kernel holds scores and sums as tensor-core accumulators: element i is in the
// lane's row row_of(i), at column_of(i) + lane_column().
#pragma once

#include "cuda/attention/common/work.hpp"
#include "cuda/ptx/element.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

__device__ __forceinline__ constexpr int row_of(int i) { return i / 2 % 2; }
__device__ __forceinline__ constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }
__device__ __forceinline__ int lane_column() { return 2 * (lane_index() % 4); }

// The two rows that a lane holds of a warp's 16. They may lie past the sequence's end.
struct LaneRows {
  int32_t sequence;
  int32_t head;
  int32_t query[2];
  int32_t queries;
  int32_t keys;
  int32_t head_step = 0;  // To the second row's head. Only plain scores may have one.

  __device__ __forceinline__ int head_of(int row) const { return head + row * head_step; }
  __device__ __forceinline__ int position(const AttentionProblem& problem, int row) const {
    return query[row] + problem.diagonal(queries, keys);
  }
};

// For a warp whose rows start at `row` of the item.
__device__ __forceinline__ LaneRows lane_rows(const WorkItem& item, int pack_shift, int row) {
  row += lane_index() / 4;
  return {item.entry.sequence,
          item.head + (row & ((1 << pack_shift) - 1)),
          {item.query + (row >> pack_shift), item.query + ((row + 8) >> pack_shift)},
          item.entry.queries,
          item.entry.keys};
}

// Weights as the A operands of the product with the values.
template <class T, int kCount>
__device__ __forceinline__ void pack_weights(uint32_t (&packed)[kCount / 2], const float (&weights)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) packed[i] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
}

}  // namespace serrate::cuda
