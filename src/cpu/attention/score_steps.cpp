#include "cpu/attention/score_steps.hpp"

#include <cstring>

#include "core/math/attention_dropout.hpp"

#define HWY_TARGET_INCLUDE "cpu/attention/score_steps.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/math_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kSummedKeys = 8;  // Short runs round less than one long sum.

void cap_scores(const Scores scores, float cap) {
  const Floats inverse = splat(1 / cap);
  for (int64_t key = 0; key < scores.keys; ++key) {
    float* row = scores.data + key * kScoreStride;
    for (int64_t i = 0; i < scores.queries; i += kLanes) store(tanh(load(row + i) * inverse) * splat(cap), row + i);
  }
}

void add_to_scores(const Scores scores, const Matrix terms, bool is_mask) {
  const Floats hiding = splat(is_mask ? 0 : -kInfinity);
  for (int64_t i = 0; i < scores.queries; i += kLanes) {
    const auto is_inside = hn::FirstN(kFloats, lesser(scores.queries - i, kLanes));
    for (int64_t key = 0; key < scores.keys; ++key) {
      float* place = scores.data + key * kScoreStride + i;
      const Floats score = load(place);
      const Floats term = load(terms.as<float>() + key * terms.row_stride + i);
      const Floats sum = hn::IfThenElse(term == hiding, splat(-kInfinity), is_mask ? score : score + term);
      store(hn::IfThenElse(is_inside, sum, score), place);
    }
  }
}

// Scores stay in natural units until the maximum is taken off: a bias at its type's lowest value would overflow if it
// were multiplied by log2(e) first.
void softmax_step(const Scores scores, SoftmaxState& state) {
  for (int64_t i = 0; i < scores.queries; i += kLanes) {
    float* column = scores.data + i;
    const Floats old_max = load(state.max + i);
    Floats max = old_max;
    for (int64_t key = 0; key < scores.keys; ++key) max = hn::Max(load(column + key * kScoreStride), max);
    const Floats shift = hn::IfThenZeroElse(max == splat(-kInfinity), max);
    Floats sum = splat(0);
    for (int64_t first = 0; first < scores.keys; first += kSummedKeys) {
      Floats run = splat(0);
      for (int64_t key = first; key < lesser(first + kSummedKeys, scores.keys); ++key) {
        const Floats weight = exp_of_negative(load(column + key * kScoreStride) - shift);
        store(weight, column + key * kScoreStride);
        run += weight;
      }
      sum += run;
    }
    const Floats rescale = exp_of_negative(old_max - shift);
    sum = hn::MulAdd(load(state.sum + i), rescale, sum);
    store(max, state.max + i);
    store(sum, state.sum + i);
    store(rescale, state.rescale + i);
    store(hn::IfThenZeroElse(sum == splat(0), splat(1) / sum), state.inverse + i);
  }
}

void softmax_backward_step(const Scores scores, const SavedSoftmax& saved, const SoftmaxBackward step) {
  const Floats inverse_cap = splat(1 / step.cap);
  for (int64_t i = 0; i < scores.queries; i += kLanes) {
    const Floats shift = load(saved.shift + i);
    const Floats lse = load(saved.lse + i);
    const Floats delta = load(saved.delta + i);
    for (int64_t at = i; at < scores.keys * kScoreStride; at += kScoreStride) {
      const Floats weight = exp_of_negative(load(scores.data + at) - shift - lse);
      const Floats factor = step.factors != nullptr ? load(step.factors + at) : splat(1);
      Floats gradient = (load(step.gradients + at) - delta) * weight * splat(step.scale);
      if (step.capped != nullptr) {
        const Floats tangent = load(step.capped + at) * inverse_cap;
        gradient *= hn::NegMulAdd(tangent, tangent, splat(1));
      }
      store(gradient, step.gradients + at);
      store(weight * factor, scores.data + at);
    }
  }
}

void silu_step(const Scores scores, const SeenKeys& seen, const SiluStep step) {
  const hn::ScalableTag<int32_t> integers;
  for (int64_t i = 0; i < scores.queries; i += kLanes) {
    const auto history_begin = hn::LoadU(integers, seen.history_begin + i);
    const auto history_end = hn::LoadU(integers, seen.history_end + i);
    const auto targets_begin = hn::LoadU(integers, seen.targets_begin + i);
    const auto targets_end = hn::LoadU(integers, seen.targets_end + i);
    for (int32_t j = 0; j < scores.keys; ++j) {
      const auto key = hn::Set(integers, step.first_key + j);
      const auto is_seen = hn::RebindMask(kFloats, hn::Or(hn::AndNot(key < history_begin, key < history_end),
                                                          hn::AndNot(key < targets_begin, key < targets_end)));
      const int64_t at = j * kScoreStride + i;
      const Floats score = load(scores.data + at) * splat(step.alpha);
      const Floats gate = sigmoid(score);
      store(hn::IfThenElseZero(is_seen, score * gate * splat(step.scale)), scores.data + at);
      if (step.gradients == nullptr) continue;
      const Floats slope = hn::MulAdd(score * gate, splat(1) - gate, gate) * splat(step.alpha * step.scale);
      store(hn::IfThenElseZero(is_seen, load(step.gradients + at) * slope), step.gradients + at);
    }
  }
}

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

void cap_scores(const Scores& scores, float cap) { SERRATE_SIMD(cap_scores)(scores, cap); }

void add_to_scores(const Scores& scores, const Matrix& terms, bool is_mask) {
  SERRATE_SIMD(add_to_scores)(scores, terms, is_mask);
}

void softmax_step(const Scores& scores, SoftmaxState& state) { SERRATE_SIMD(softmax_step)(scores, state); }

void softmax_backward_step(const Scores& scores, const SavedSoftmax& saved, const SoftmaxBackward& step) {
  SERRATE_SIMD(softmax_backward_step)(scores, saved, step);
}

void silu_step(const Scores& scores, const SeenKeys& seen, const SiluStep& step) {
  SERRATE_SIMD(silu_step)(scores, seen, step);
}

void dropout_factors(const Scores& factors, const Dropout& dropout, const ScorePlace& place) {
  SERRATE_SIMD(dropout_factors)(factors, dropout, place);
}

void multiply_scores(const Scores& scores, const float* factors) { SERRATE_SIMD(multiply_scores)(scores, factors); }

}  // namespace serrate::cpu
#endif
