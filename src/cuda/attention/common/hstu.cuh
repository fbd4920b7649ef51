// HSTU's weights, which take the place of the softmax's. Scores are halved, as SiLU by tanh wants them.
#pragma once

#include "core/math/activation.hpp"
#include "cuda/attention/common/hstu_tiles.hpp"
#include "cuda/attention/common/mask.cuh"
#include "cuda/attention/common/softmax.cuh"

namespace serrate::cuda {

// Its weight and slope are exactly 0. Those of minus infinity would be NaN.
inline constexpr float kHiddenHalfScore = -1e4F;

template <class T>
struct Silu {
  float weight;
  float slope;

  __device__ __forceinline__ explicit Silu(float half_score) {
    float sigmoid;
    if constexpr (std::is_same_v<T, BFloat16>) {
      const float tanh = tanh_for<T>(half_score);  // It cancels for negative scores, by more than float16 would hide.
      sigmoid = fmaf(tanh, 0.5F, 0.5F);
      weight = fmaf(half_score, tanh, half_score);
    } else {
      sigmoid = std::is_same_v<T, float> ? 1 / (1 + expf(-2 * half_score))
                                         : reciprocal_fast(1 + exp2_fast(-2 * kLog2E * half_score));
      weight = 2 * half_score * sigmoid;
    }
    slope = fmaf(weight, 1 - sigmoid, sigmoid);
  }
};

// The epilogue's RowState.
template <class T>
struct HstuRows {
  using Element = T;

  __device__ __forceinline__ static float finish(const AttentionProblem& problem, const LaneRows&, int64_t, int) {
    return problem.hstu.out_scale;
  }
};

template <int kCount>
__device__ __forceinline__ uint32_t columns_in(PositionRange range, int origin) {
  return columns_before<kCount>(range.end - origin) & ~columns_before<kCount>(range.begin - origin);
}

template <int kCount>
__device__ __forceinline__ void halve_scores(float (&dots)[kCount], const AttentionProblem& problem) {
#pragma unroll
  for (float& dot : dots) dot *= problem.scale / 2;
}

// A bit for each of the lane's columns from `first_key` on that a query sees.
template <int kCount>
__device__ __forceinline__ uint32_t shown_columns(const HstuTiles& tiles, int query, int first_key) {
  const HstuKeys keys = tiles.mask.keys_of(tiles.position(query));
  return columns_in<kCount>(keys.history, first_key) | columns_in<kCount>(keys.targets, first_key);
}

template <int kCount>
__device__ __forceinline__ void hide_pairs(float (&half_scores)[kCount], const HstuTiles& tiles, const LaneRows& rows,
                                           int first_key) {
  const uint32_t shown[] = {shown_columns<kCount>(tiles, rows.query[0], first_key),
                            shown_columns<kCount>(tiles, rows.query[1], first_key)};
  hide_scores(half_scores, shown, kHiddenHalfScore);
}

// The mask of a lane's rows over all the keys of a short sequence, which it takes 16 at a time from the first on.
class ShortPairs {
 public:
  __device__ __forceinline__ ShortPairs(const HstuTiles& tiles, const LaneRows& rows)
      : shown_{shown_columns<64>(tiles, rows.query[0], 0), shown_columns<64>(tiles, rows.query[1], 0)} {}

  // The end of the keys that the warp's rows see, rounded up to 8.
  __device__ __forceinline__ int end() const {
    return (33 - __clz(__reduce_or_sync(kAllLanes, shown_[0] | shown_[1]))) / 2 * 8;
  }

  // From the next dot products to their half scores.
  __device__ __forceinline__ void shape(float (&dots)[8], const AttentionProblem& problem) {
    halve_scores(dots, problem);
    hide_scores(dots, shown_, kHiddenHalfScore);
    shown_[0] >>= 4;
    shown_[1] >>= 4;
  }

 private:
  uint32_t shown_[2];
};

template <class T, int kCount>
__device__ __forceinline__ void apply_silu(float (&half_scores)[kCount]) {
#pragma unroll
  for (float& score : half_scores) score = Silu<T>(score).weight;
}

// For a warp's 16 keys from `first_key` on, one in each row, and the queries from `first_position` on.
template <int kCount>
__device__ __forceinline__ void hide_transposed_pairs(float (&half_scores)[kCount], const HstuMask& mask, int first_key,
                                                      int first_position) {
  uint32_t shown[2] = {};
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int key = first_key + lane_index() / 4 + 8 * row, clamped = lesser(key, mask.length - 1);
    const auto [contextual, near, lifted] = mask.queries_of_some(clamped, clamped + 1);
    for (const PositionRange range : {contextual, near, lifted})
      shown[row] |= columns_in<kCount>(range, first_position);
    if (key != clamped) shown[row] = 0;
  }
  hide_scores(half_scores, shown, kHiddenHalfScore);
}

__device__ __forceinline__ int64_t query_time(const HstuTerms& hstu, const WorkEntry& entry, int query) {
  return hstu.query_time({entry.first_query, entry.first_key, 0, entry.queries, entry.keys},
                         lesser(query, entry.queries - 1));
}

// The pair's column of the time bias.
__device__ __forceinline__ int time_column(const HstuTerms& hstu, const WorkEntry& entry, int64_t query_time, int key) {
  const int64_t key_time = hstu.key_times[entry.first_key + lesser(key, entry.keys - 1)];
  return lesser(time_bucket(time_distance(query_time, key_time)), hstu.last_bucket);
}

// From dot products to half scores, with both biases.
template <class T, int kCount>
__device__ __forceinline__ void shape_hstu_scores(float (&scores)[kCount], const AttentionCall& call,
                                                  const WorkEntry& entry, const LaneRows& rows, int first_key) {
  const AttentionProblem& problem = call.problem;
  if (problem.relative_bias) {
    add_term<T>(scores, term_rows(call, problem.relative_bias, 1, rows), first_key,
                [](float dot, float term) { return dot + term; });
  }
  if (const ScoreTerm& table = problem.hstu.time_bias) {
    const int64_t times[] = {query_time(problem.hstu, entry, rows.query[0]),
                             query_time(problem.hstu, entry, rows.query[1])};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int column = time_column(problem.hstu, entry, times[row_of(i)], first_key + lane_column() + column_of(i));
      scores[i] +=
          load_as_float<T>(table.data, table.dtype, rows.head * table.head_stride + column * table.column_stride);
    }
  }
  halve_scores(scores, problem);
}

}  // namespace serrate::cuda
