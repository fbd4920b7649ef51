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

// For a warpgroup's 64 keys, one in each row, of which this warp's start at `strip`. `lead` is the first of the 64 less
// the first query's position, and `keys_left` counts from it to the sequence's end.
template <int kCount>
__device__ __forceinline__ void mask_transposed_scores(float (&scores)[kCount], const AttentionProblem& problem,
                                                       int strip, int lead, int keys_left) {
  constexpr int kKeys = 64;
  constexpr int kQueries = 2 * kCount;
  const int own_key = strip + lane_index() / 4;
  const int own_lead = lead + own_key - lane_column();
  if (lead + kKeys - 1 > problem.window_right || keys_left < kKeys) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int row = 8 * row_of(i);
      const int begin = own_key + row < keys_left ? own_lead + row - problem.window_right : kQueries;
      if (column_of(i) < begin) scores[i] = -INFINITY;
    }
  }
  if (lead + problem.window_left < kQueries - 1) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column_of(i) - 8 * row_of(i) > own_lead + problem.window_left) scores[i] = -INFINITY;
    }
  }
}

// The Hopper forward kernel's mask policy. Only the blocks at the edges of what a Q tile sees are masked.
class WindowMask {
 public:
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
