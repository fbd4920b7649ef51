// The one rule for symmetric INT8 and for FP8, on every back end.
#pragma once

#include <cfloat>
#include <cmath>
#include <compare>
#include <cstdint>

#include "core/dtype.hpp"

namespace serrate {

inline constexpr float kInt8Limit = 127.0F;
inline constexpr float kFloat8Limit = 448.0F;
// Floats near this are whole numbers, so adding it rounds.
inline constexpr float kRoundingShifter = 0x1.8p23F;

// A channel that is far above the rest would take a row's whole INT8 range. So a model multiplies each block of so many
// channels by a Hadamard matrix, which spreads it over them all. Done to both operands, that changes no product.
inline constexpr int kMixedChannels = 16;

struct Quantization {
  DType dtype = DType::kNone;  // int8 or FP8.
  bool is_mixed = false;       // The width is then whole blocks.

  SERRATE_HOST_DEVICE float limit() const { return dtype == DType::kInt8 ? kInt8Limit : kFloat8Limit; }
  // hadamard() lengthens a row, which its scale undoes.
  SERRATE_HOST_DEVICE float stored(float scale) const { return is_mixed ? scale * 0.25F : scale; }
  auto operator<=>(const Quantization&) const = default;
};

// In Sylvester's order, with entries of 1 and -1.
template <int kCount>
SERRATE_HOST_DEVICE void hadamard(float (&values)[kCount]) {
  for (int apart = 1; apart < kCount; apart *= 2) {
    for (int i = 0; i < kCount; ++i) {
      if ((i & apart) != 0) continue;
      const float low = values[i], high = values[i + apart];
      values[i] = low + high;
      values[i + apart] = low - high;
    }
  }
}

// The scale of a row with this largest magnitude. It is never 0, and is not finite if `largest` is not.
SERRATE_HOST_DEVICE float quantize_scale(float largest, float limit = kInt8Limit) {
  const float scale = largest / limit;
  return largest == 0 ? 1.0F : scale < FLT_MIN ? FLT_MIN : scale;
}

SERRATE_HOST_DEVICE int8_t quantize(float value, float scale) {
  const float quotient = value / scale;
#ifdef __CUDA_ARCH__
  return static_cast<int8_t>(min(max(__float2int_rn(quotient), -127), 127));  // NaN converts to 0.
#else
  // Without branches, loops over this vectorise.
  const auto bits = __builtin_bit_cast(int32_t, quotient);
  const int32_t magnitude = bits & INT32_MAX;
  const int32_t rounded = __builtin_bit_cast(int32_t, __builtin_bit_cast(float, magnitude) + kRoundingShifter) -
                          __builtin_bit_cast(int32_t, kRoundingShifter);
  const int32_t clamped = lesser(rounded, 127) & -static_cast<int32_t>(magnitude <= 0x7F800000);
  return static_cast<int8_t>(bits < 0 ? -clamped : clamped);
#endif
}

}  // namespace serrate
