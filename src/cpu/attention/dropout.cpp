#include "cpu/attention/dropout.hpp"

#include <cstring>

#include "core/math/attention_dropout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/dropout.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/vector_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMaskTile = AttentionMask::kTile;

// One aligned tile of the mask, as [key][query]. The compiler vectorises these loops, a patch to a lane.
HWY_FLATTEN void draw_tile(const AttentionMask mask, int32_t query, int32_t key, float scale,
                           float (&tile)[kMaskTile][kMaskTile]) {
  constexpr int kPatches = kMaskTile * kMaskTile / Dropout::kDrawsPerBlock;
  float factors[Dropout::kDrawsPerBlock][kPatches];
  for (int patch = 0; patch < kPatches; ++patch) {
    const RandomBlock draws = mask.draws(query + patch % 8, key + patch / 8 * 2);
#pragma GCC unroll 8
    for (int place = 0; place < Dropout::kDrawsPerBlock; ++place) {
      factors[place][patch] = mask.keeps(draws, place) ? scale : 0;
    }
  }
  for (int j = 0; j < kMaskTile; ++j) {
    for (const int i : {0, 8}) {
      std::memcpy(&tile[j][i], &factors[AttentionMask::place(i, j)][ptrdiff_t{j} % 8 / 2 * 8], 8 * sizeof(float));
    }
  }
}

void dropout_factors(const Scores factors, const Dropout& dropout, const ScorePlace place) {
  const AttentionMask mask(dropout, place.sequence, place.head);
  float tile[kMaskTile][kMaskTile];
  // The tiles start at or before the first key and query.
  for (int32_t key = -(place.key % kMaskTile); key < factors.keys; key += kMaskTile) {
    for (int32_t query = -(place.query % kMaskTile); query < factors.queries; query += kMaskTile) {
      draw_tile(mask, place.query + query, place.key + key, static_cast<float>(dropout.scale), tile);
      const int64_t first = greater(query, 0);
      const int64_t count = lesser<int64_t>(query + kMaskTile, factors.queries) - first;
      for (int64_t j = greater(key, 0); j < lesser<int64_t>(key + kMaskTile, factors.keys); ++j) {
        const float* from = &tile[j - key][first - query];
        float* to = factors.data + j * kScoreStride + first;
        for (int64_t i = 0; i < count; i += kLanes) store_first(load_first(from + i, count - i), to + i, count - i);
      }
    }
  }
}

void multiply_scores(const Scores scores, const float* factors) {
  for (int64_t row = 0; row < scores.keys * kScoreStride; row += kScoreStride) {
    for (int64_t i = row; i < row + scores.queries; i += kLanes) {
      store(load(scores.data + i) * load(factors + i), scores.data + i);
    }
  }
}

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

void dropout_factors(const Scores& factors, const Dropout& dropout, const ScorePlace& place) {
  SERRATE_SIMD(dropout_factors)(factors, dropout, place);
}

void multiply_scores(const Scores& scores, const float* factors) { SERRATE_SIMD(multiply_scores)(scores, factors); }

}  // namespace serrate::cpu
#endif
