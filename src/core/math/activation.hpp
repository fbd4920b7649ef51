// The activations, one float at a time.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/host_device.hpp"
#include "serrate/linear.h"

namespace serrate {

enum class Activation : int32_t {
  kNone = SERRATE_ACTIVATION_NONE,
  kRelu = SERRATE_ACTIVATION_RELU,
  kSilu = SERRATE_ACTIVATION_SILU,
  kGelu = SERRATE_ACTIVATION_GELU,
  kGeluTanh = SERRATE_ACTIVATION_GELU_TANH,
};

constexpr const char* name_of(Activation activation) {
  constexpr const char* kNames[] = {"none", "relu", "silu", "gelu", "gelu_tanh"};
  return kNames[static_cast<int>(activation)];
}

#ifdef __CUDACC__
__device__ __forceinline__ float reciprocal_fast(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif

namespace activations {

inline constexpr float kLog2E = 1.44269504F;

// The tanh form of GELU is x * sigmoid(x * (kTanhLinear + kTanhCubic * x^2)).
inline constexpr float kTanhLinear = 1.59576912F;
inline constexpr float kTanhCubic = 0.0713548163F;

SERRATE_HOST_DEVICE float power_of_two(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return std::exp2(x);
#endif
}

SERRATE_HOST_DEVICE float relu(float x) {
#ifdef __CUDA_ARCH__
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
#else
  return x < 0 ? 0 : x;
#endif
}

// x / (1 + 2^exponent).
SERRATE_HOST_DEVICE float gate(float x, float exponent) {
  const float denominator = 1.0F + power_of_two(exponent);
#ifdef __CUDA_ARCH__
  return x * reciprocal_fast(denominator);
#else
  return x / denominator;
#endif
}

SERRATE_HOST_DEVICE float silu(float x) { return gate(x, -kLog2E * x); }

// GELU is max(x, 0) - a * Q(a), where a = |x| and Q is the normal distribution's tail. log2(Q) is nearly a parabola:
// this minimax fit on [0, 6] gives Q within 6e-8, and keeps falling beyond. It costs half of what erff does.
SERRATE_HOST_DEVICE float gelu(float x) {
  const float a = fminf(fabsf(x), 16.0F);
  float log2_tail = -1.16805393e-06F * a + 1.94736313e-05F;
  log2_tail = log2_tail * a - 9.29222515e-05F;
  log2_tail = log2_tail * a - 3.55980388e-04F;
  log2_tail = log2_tail * a + 7.33621791e-03F;
  log2_tail = log2_tail * a - 5.26707023e-02F;
  log2_tail = log2_tail * a - 4.59157765e-01F;
  log2_tail = log2_tail * a - 1.15110981F;
  return relu(x) - a * power_of_two(log2_tail * a - 1.0F);
}

SERRATE_HOST_DEVICE float gelu_tanh(float x) {
  return gate(x, x * (-kLog2E * kTanhLinear - kLog2E * kTanhCubic * (x * x)));
}

template <float kFunction(float), int kCount>
SERRATE_HOST_DEVICE void transform(float (&values)[kCount]) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int i = 0; i < kCount; ++i) values[i] = kFunction(values[i]);
}

}  // namespace activations

// Applies the activation to each value, behind one branch.
template <int kCount>
SERRATE_HOST_DEVICE void activate(Activation activation, float (&values)[kCount]) {
  if (activation == Activation::kNone) return;
  if (activation == Activation::kGelu) return activations::transform<activations::gelu>(values);
  if (activation == Activation::kSilu) return activations::transform<activations::silu>(values);
  if (activation == Activation::kGeluTanh) return activations::transform<activations::gelu_tanh>(values);
  activations::transform<activations::relu>(values);
}

SERRATE_HOST_DEVICE float activate(Activation activation, float value) {
  float values[] = {value};
  activate(activation, values);
  return values[0];
}

}  // namespace serrate
