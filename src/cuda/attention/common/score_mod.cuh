// The changes to a block of scores, forward and backward: the scale, the soft cap, ALiBi and the biases.
#pragma once

#include <cmath>

#include "cuda/attention/common/terms.cuh"

namespace serrate::cuda {

template <class T>
__device__ __forceinline__ float tanh_for(float x) {
  if constexpr (std::is_same_v<T, float>) return tanhf(x);
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));  // As exact as a 16-bit score.
  return x;
}

template <class T, int kCount>
__device__ __forceinline__ void cap_scores(float (&scores)[kCount], const AttentionProblem& problem) {
  const float inner = __fdividef(problem.scale, problem.softcap);
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] = tanh_for<T>(scores[i] * inner);
}

template <class T, int kCount>
__device__ __forceinline__ void cap_derivatives(float (&derivatives)[kCount], const float (&scores)[kCount],
                                                const AttentionProblem& problem) {
  const float inner = __fdividef(problem.scale, problem.softcap);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float capped = tanh_for<T>(scores[i] * inner);
    derivatives[i] = fmaf(-capped, capped, 1);
  }
}

__device__ __forceinline__ float alibi_slope(const ScoreTerm& slopes, const LaneRows& rows) {
  return __ldg(static_cast<const float*>(slopes.data) + rows.sequence * slopes.batch_stride +
               rows.head * slopes.head_stride);
}

// `distance` is from the first row's position to the lane's first key, and the second row stands `row_gap` later.
template <int kCount>
__device__ __forceinline__ void subtract_distances(float (&scores)[kCount], float slope, int distance, int row_gap) {
  const float starts[2] = {static_cast<float>(distance), static_cast<float>(distance - row_gap)};
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] -= slope * fabsf(starts[row_of(i)] + column_of(i));
}

// A lane's view of ALiBi, for scores that stay in the call's unit.
struct LaneSlope {
  float slope = 0;
  int distance = 0;  // From the first row's position to the lane's first column of key 0.

  __device__ __forceinline__ void begin(const AttentionCall& call, const LaneRows& rows) {
    slope = __fdividef(alibi_slope(call.problem.alibi_slopes, rows), score_unit(call.problem));
    distance = lane_column() - rows.position(call.problem, 0);
  }
};

// Turns dot products into whole scores. `bias_is_added` leaves the dense bias to the caller; it comes last, and
// nothing fuses with it, so the bits are the same either way.
template <class T, int kCount>
__device__ __forceinline__ void shape_scores(float (&scores)[kCount], const AttentionCall& call, const LaneRows& rows,
                                             int first_key, bool bias_is_added = false) {
  const AttentionProblem& problem = call.problem;
  if (has_soft_cap(problem)) cap_scores<T>(scores, problem);
  const float unit = score_unit(call.problem);
#pragma unroll
  for (int i = 0; i < kCount; ++i) scores[i] = __fmul_rn(scores[i], unit);

  if (problem.alibi_slopes) {
    subtract_distances(scores, alibi_slope(problem.alibi_slopes, rows),
                       first_key + lane_column() - rows.position(problem, 0), rows.query[1] - rows.query[0]);
  }

  const bool has_terms = (problem.bias && !bias_is_added) || problem.block_bias || problem.relative_bias;
  if (!has_terms || rows.keys == 0) return;
  const auto add = [](float score, float term) { return score + term; };
#pragma unroll 1
  for (int which = 0; which < (bias_is_added ? 2 : 3); ++which) {
    const ScoreTerm& source = which == 0 ? problem.block_bias : which == 1 ? problem.relative_bias : problem.bias;
    if (!source) continue;
    if (which == 1 && source.column_stride == 1 && rows.query[1] == rows.query[0] + 8) {
      table_window<kCount>(problem, rows, first_key).template add_to<T>(scores, source, rows.head, add);
    } else {
      add_term<T>(scores, term_rows(call, source, which, rows), first_key, add);
    }
  }
}

template <class T, int kCount>
__device__ __forceinline__ void add_disentangled_terms(float (&scores)[kCount], const AttentionProblem& problem,
                                                       const WorkEntry& entry, const LaneRows& rows, int first_key) {
  const DisentangledTerms& terms = problem.disentangled;
  const int diagonal = problem.diagonal(rows.queries, rows.keys);
#pragma unroll 1
  for (int is_by_key = 0; is_by_key < 2; ++is_by_key) {
    const HeadRows& term = is_by_key ? terms.by_key : terms.by_query;
    if (term.data == nullptr) continue;
    const T* start = static_cast<const T*>(term.data) +
                     term.offset(rows.sequence, is_by_key ? entry.first_key : entry.first_query, rows.head);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int query = lesser(rows.query[row_of(i)], rows.queries - 1);
      const int key = lesser(first_key + lane_column() + column_of(i), rows.keys - 1);
      const int column = __ldg(terms.columns + terms.entry(is_by_key, key - query - diagonal));
      scores[i] += static_cast<float>(__ldg(start + (is_by_key ? key : query) * term.row_stride + column));
    }
  }
}

}  // namespace serrate::cuda
