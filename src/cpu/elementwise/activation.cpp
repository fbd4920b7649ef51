#include "cpu/elementwise/activation.hpp"

#include <cmath>

#define HWY_TARGET_INCLUDE "cpu/elementwise/activation.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/math_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

Floats relu(Floats x) { return hn::IfThenZeroElse(x < splat(0), x); }
Floats silu(Floats x) { return x * sigmoid(x); }
Floats gelu(Floats x) { return x * normal_cdf(x); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
Floats gelu_tanh(Floats x) {
  return x * sigmoid(x * hn::MulAdd(x * x, splat(activations::kTanhCubic), splat(activations::kTanhLinear)));
}

template <Floats kFunction(Floats)>
HWY_FLATTEN void transform(float* values, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store_first(kFunction(load_first(values + i, count - i)), values + i, count - i);
  }
}

void activate(Activation activation, float* values, int64_t count) {
  switch (activation) {
    case Activation::kNone:
      return;
    case Activation::kRelu:
      return transform<relu>(values, count);
    case Activation::kSilu:
      return transform<silu>(values, count);
    case Activation::kGelu:
      return transform<gelu>(values, count);
    case Activation::kGeluTanh:
      return transform<gelu_tanh>(values, count);
  }
}

void exponentiate(float* values, int64_t count) { transform<exp_of_negative>(values, count); }

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

void activate(Activation activation, float* values, int64_t count) {
  SERRATE_SIMD(activate)(activation, values, count);
}

void exponentiate(float* values, int64_t count) { SERRATE_SIMD(exponentiate)(values, count); }

void exponentiate(double* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] = std::exp(values[i]);
}

}  // namespace serrate::cpu
#endif
