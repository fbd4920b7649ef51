// Adds the dS in a warp's registers to the gradients of the score terms, by atomic additions in any order.
#pragma once

#include "cuda/attention/backward/work.hpp"
#include "cuda/attention/common/time_bias.cuh"

namespace serrate::cuda::backward {

// Sums the warp's diagonals. With g = lane / 4, a lane's value n lies 8 * (n - 2) + lane_column() - g from the main
// one. Each round hands a lane's sums to one a few rows up that holds the same diagonals, until rows 0 and 1 have them
// all.
template <int kCount, int kStep>
__device__ __forceinline__ void add_diagonals(float* table, int64_t stride, const TableWindow<kCount, kStep>& window,
                                              const float (&values)[kCount], float factor = 1) {
  constexpr int kGroups = kCount / 4;
  const int lane = lane_index();
  if (window.is_beyond()) {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i % 2] += values[i];
    const float sum = warp_sum(sums[0] + sums[1]);
    return add_unless_zero(table + window.clamped(0) * stride, lane == 0 ? sum * factor : 0);
  }
  const auto own = [&](int group, int column) {
    const bool has_first = group >= 0 && group < kGroups, has_second = group >= -1 && group + 1 < kGroups;
    return (has_first ? values[4 * group + column] : -0.0F) + (has_second ? values[4 * group + 6 + column] : -0.0F);
  };
  float sums[kGroups + 4] = {};
#pragma unroll
  for (int group = -1; group <= kGroups; ++group) {
    const float odd = lane < 4 ? own(group - 1, 1) : own(group, 1);
    sums[group + 2] = own(group, 0) + __shfl_sync(kAllLanes, odd, lane + 4);
  }
#pragma unroll
  for (int rows = 4; rows >= 2; rows /= 2) {
    const int source = (lane & ~3) + 4 * rows + (lane + rows / 2) % 4;
#pragma unroll
    for (int n = 0; n < kGroups + 3; ++n) {
      sums[n] += __shfl_sync(kAllLanes, lane % 4 < rows / 2 ? sums[n + 1] : sums[n], source);
    }
  }
  // Each 8 lanes take one of four sums, so that all of them have something to add.
  const int entry = __shfl_sync(kAllLanes, window.entry, lane % 8) + kStep * 8 * (lane / 8 - 2);
#pragma unroll
  for (int first = 0; first < kGroups + 3; first += 4) {
    float sum = lane < 8 ? sums[first] : 0;
#pragma unroll
    for (int n = 1; n < 4 && first + n < kGroups + 3; ++n) {
      const float other = __shfl_sync(kAllLanes, sums[first + n], lane % 8);
      if (lane / 8 == n) sum = other;
    }
    add_unless_zero(table + __vimin_s32_relu(entry + kStep * 8 * first, window.last) * stride, sum * factor);
  }
}

// HSTU's two tables. The gradients still lack both of its factors. `room` has kTimeSumWords for this warp.
template <int kCount, int kStep>
__device__ __forceinline__ void add_hstu_gradients(const BackwardCall& call, int head,
                                                   const TableWindow<kCount, kStep>& window,
                                                   const TimeBuckets<kCount>& buckets, const float (&gradients)[kCount],
                                                   int32_t* room) {
  const AttentionBackwardProblem& problem = call.problem;
  const float factor = problem.forward.scale * problem.forward.hstu.out_scale;
  if (const TermGradient& table = problem.grad_relative_bias)
    add_diagonals(table.data + head * table.head_stride, table.column_stride, window, gradients, factor);
  if (problem.grad_time_bias) buckets.add_gradients(problem.grad_time_bias, head, gradients, factor, room);
}

// For a warp's block of dS from `query` and `key` on. kTransposed: its rows are keys.
template <bool kTransposed, int kCount>
__device__ __forceinline__ void add_bias_gradients(const BackwardCall& call, const WorkEntry entry, int head, int query,
                                                   int key, const float (&values)[kCount]) {
  const AttentionBackwardProblem& problem = call.problem;
  query += kTransposed ? lane_column() : lane_index() / 4;
  key += kTransposed ? lane_index() / 4 : lane_column();
  if (!problem.grad_bias && !problem.grad_block_bias) return;
#pragma unroll 1
  for (int is_block = 0; is_block < 2; ++is_block) {
    const TermGradient& term = is_block ? problem.grad_block_bias : problem.grad_bias;
    if (!term) continue;
    const int64_t query_stride = is_block ? entry.keys * term.column_stride : term.row_stride;
    float* first = term.data + entry.sequence * term.batch_stride + head * term.head_stride + query * query_stride +
                   (key + (is_block ? call.listing.block_bounds[entry.sequence] : 0)) * term.column_stride;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int down = kTransposed ? column_of(i) : 8 * row_of(i), along = kTransposed ? 8 * row_of(i) : column_of(i);
      const bool exists = query + down < entry.queries && key + along < entry.keys;
      add_unless_zero(first + down * query_stride + along * term.column_stride, exists ? values[i] : 0);
    }
  }
}

}  // namespace serrate::cuda::backward
