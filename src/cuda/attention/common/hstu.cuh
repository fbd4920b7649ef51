// HSTU's weights, which take the place of the softmax's. Scores are halved, as SiLU by tanh wants them.
#pragma once

#include "core/math/activation.hpp"
#include "cuda/attention/common/hstu_tiles.hpp"
#include "cuda/attention/common/mask.cuh"
#include "cuda/attention/common/softmax.cuh"
#include "cuda/attention/common/time_bias.cuh"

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

// Adds both biases to dot products whose rows are queries. The times need be loaded only if there is a time bias.
template <class T, int kCount>
__device__ __forceinline__ TimeBuckets<kCount> add_hstu_biases(float (&dots)[kCount], const AttentionCall& call,
                                                               const LaneRows& rows, int first_key,
                                                               const PairTimes<kCount>& times) {
  const AttentionProblem& problem = call.problem;
  const auto add = [](float dot, float term) { return dot + term; };
  if (const ScoreTerm& table = problem.relative_bias) {
    table.column_stride == 1
        ? table_window<kCount>(problem, rows, first_key).template add_to<T>(dots, table, rows.head, add)
        : add_term<T>(dots, term_rows(call, table, 1, rows), first_key, add);
  }
  TimeBuckets<kCount> buckets{};
  if (problem.hstu.time_bias) buckets.template add_bias<T>(dots, problem.hstu, rows.head, times);
  return buckets;
}

// The same, for a kernel that does not load the times ahead.
template <class T, int kCount>
__device__ __forceinline__ TimeBuckets<kCount> add_hstu_biases(float (&dots)[kCount], const AttentionCall& call,
                                                               const LaneRows& rows, int first_key,
                                                               const WorkEntry& entry) {
  PairTimes<kCount> times{};
  if (const HstuTerms& hstu = call.problem.hstu; hstu.time_bias) {
    times.load_queries(hstu, entry, rows);
    times.load_keys(hstu, entry, first_key);
  }
  return add_hstu_biases<T>(dots, call, rows, first_key, times);
}

}  // namespace serrate::cuda
