#include "cpu/attention/online_softmax.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/online_softmax.cpp"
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

}  // namespace serrate::cpu
#endif
