// Hides the keys that are outside a query's window or past the sequence's end.
#pragma once

#include <cmath>

#include "cuda/attention/common/accumulator.cuh"

namespace serrate::cuda {

template <int kCount>
__device__ __forceinline__ void mask_scores(float (&scores)[kCount], const AttentionProblem& problem,
                                            const LaneRows& rows, int first_key) {
  const int origin = first_key + lane_column();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int end = problem.end_visible(rows.position(problem, row), rows.keys) - origin;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (row_of(i) == row && column_of(i) >= end) scores[i] = -INFINITY;
    }
  }
  if (problem.window_left == kNoWindow) return;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int begin = rows.position(problem, row) - problem.window_left - origin;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (row_of(i) == row && column_of(i) < begin) scores[i] = -INFINITY;
    }
  }
}

// A bit for each of the lane's columns that come before `column`.
template <int kCount>
__device__ __forceinline__ uint32_t columns_before(int column) {
  const int own = __vimin_s32_relu(column - lane_column(), 2 * kCount);
  return __funnelshift_lc(~0U, 0, own / 8 * 2 + lesser(own % 8, 2));
}

// `shown` has a bit for each of the lane's columns in each row. They set predicates a byte at a time.
template <int kCount>
__device__ __forceinline__ void hide_scores(float (&scores)[kCount], const uint32_t (&shown)[2],
                                            float hidden = -INFINITY) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
#pragma unroll
    for (int bit = 0; bit < kCount / 2; ++bit) {
      if ((shown[row] & 1U << bit) == 0) scores[bit / 2 * 4 + 2 * row + bit % 2] = hidden;
    }
  }
}

// For a warp's 16 keys, one in each row. `lead` is the first of them less the first query's position, `keys_left`
// counts from it to the sequence's end, and `queries` exist.
template <int kCount>
__device__ __forceinline__ void mask_transposed_scores(float (&scores)[kCount], const AttentionProblem& problem,
                                                       int lead, int keys_left, int queries) {
  uint32_t visible[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int key = lane_index() / 4 + 8 * row;
    const int end = key < keys_left ? lesser(lead + key + problem.window_left + 1, queries) : 0;
    visible[row] = columns_before<kCount>(end) & ~columns_before<kCount>(lead + key - problem.window_right);
  }
  hide_scores(scores, visible);
}

// The Hopper forward kernel's mask policy. Only the blocks at the edges of what a Q tile sees are masked.
class WindowMask {
 public:
  // What `count` queries from `query` on see.
  template <class Position>
  __device__ __forceinline__ static VisibleKeys visible(const Position& at, int query, int count) {
    const WorkEntry& entry = at.posted().item.entry;
    return visible_keys(at.call.problem, entry.queries, entry.keys, query, count);
  }

  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position&, const VisibleKeys& visible) {
    unmasked_ = {uniform(visible.to_all.begin), uniform(visible.to_all.end - Position::kKeys)};
  }

  template <class Position>
  __device__ __forceinline__ bool is_needed(const Position& at) const {
    return at.first_key() < unmasked_.begin || at.first_key() > unmasked_.end;
  }

  template <class Scores, class Position>
  __device__ __forceinline__ void apply(Scores& scores, const Position& at) const {
    if (is_needed(at)) mask_scores(scores, at.call.problem, at.rows(), at.first_key());
  }

 private:
  KeyRange unmasked_{};  // The first and last starts of a block that needs no mask.
};

}  // namespace serrate::cuda
