// Elementary functions on vectors of floats. Each passes NaN on. Read once for each instruction set.
#if defined(SERRATE_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_MATH_INL
#undef SERRATE_MATH_INL
#else
#define SERRATE_MATH_INL
#endif

#include <cstddef>
#include <limits>
#include <numbers>

#include "cpu/simd/vector_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The highest power's coefficient comes first.
template <size_t kCount>
HWY_INLINE Floats polynomial(Floats x, const float (&coefficients)[kCount]) {
  Floats sum = splat(coefficients[0]);
#pragma GCC unroll 16
  for (size_t i = 1; i < kCount; ++i) sum = hn::MulAdd(sum, x, splat(coefficients[i]));
  return sum;
}

// e^x = power * (1 + fraction), for x from kLeastExponent to 0.
struct SplitExponential {
  Floats power;
  Floats fraction;
};

inline constexpr float kLeastExponent = -87;  // Below this, e^x is about to be subnormal.

HWY_INLINE SplitExponential split_exponential(Floats x) {
  // Adding this leaves round(x / ln 2), with the exponent's bias, in the sum's lowest bits.
  const Floats shifter = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
  const Floats whole = shifted - shifter;
  // ln 2 in two parts, the first so short that its product is exact.
  constexpr float kLn2High = 0x1.62ep-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  const Floats rest = hn::NegMulAdd(whole, splat(kLn2Low), hn::NegMulAdd(whole, splat(kLn2High), x));
  constexpr float kTaylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2};
  return {hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted))),
          hn::MulAdd(polynomial(rest, kTaylor), rest * rest, rest)};
}

// e^x for x <= 0, -inf included.
HWY_INLINE Floats exp_of_negative(Floats x) {
  const auto [power, fraction] = split_exponential(x);
  return hn::IfThenZeroElse(x < splat(kLeastExponent), hn::MulAdd(power, fraction, power));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats exponent = hn::Abs(x) * splat(-2);
  const auto [power, fraction] = split_exponential(exponent);
  // e^exponent - 1, formed without cancellation so that a small x keeps its precision.
  const Floats less_one =
      hn::IfThenElse(exponent < splat(kLeastExponent), splat(-1), hn::MulAdd(power, fraction, power - splat(1)));
  return hn::CopySign(less_one / (less_one + splat(2)), x);
}

// 1 / (1 + e^-x).
HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (small + splat(1));
}

// The standard normal distribution's P(X < x), to a small relative error in its tail too.
HWY_INLINE Floats normal_cdf(Floats x) {
  // A least-squares fit of e^(z^2) erfc(z) / t for z = |x| / sqrt(2) from 0 to 10, in powers of t - 1/2.
  constexpr float kFit[] = {-0.0601071805F, 0.0490109577F, 0.0954703142F, -0.103142439F, -0.17187092F,
                            0.145749415F,   0.558939139F,  0.687160843F,  0.510791372F};
  // A minimax fit of 2^f for f from -1/2 to 1/2, within 2e-9.
  constexpr float kPowerOfTwo[] = {
      0.00015353362F, 0.0013398875F, 0.009618437F, 0.055503324F, 0.24022648F, 0.6931472F, 1};
  const Floats knee = splat(2 * std::numbers::sqrt2_v<float>);
  const Floats t = knee / (hn::Abs(x) + knee);
  // e^(-z^2) / 2 = power * 2^rest. The square is rounded anyway, so split_exponential()'s care would gain nothing.
  const Floats square = x * x, to_exponent = splat(-std::numbers::log2e_v<float> / 2), shifter = splat(0x1.8p23F + 126);
  const Floats shifted = hn::MulAdd(square, to_exponent, shifter);
  const Floats rest = hn::MulAdd(square, to_exponent, shifter - shifted);
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  const Floats tail =
      hn::IfThenZeroElse(square > splat(-2 * kLeastExponent),
                         polynomial(rest, kPowerOfTwo) * (t * power) * polynomial(t - splat(0.5F), kFit));
  return hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
