#include "cpu/attention/softmax_backward.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/softmax_backward.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/math_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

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

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

void softmax_backward_step(const Scores& scores, const SavedSoftmax& saved, const SoftmaxBackward& step) {
  SERRATE_SIMD(softmax_backward_step)(scores, saved, step);
}

}  // namespace serrate::cpu
#endif
