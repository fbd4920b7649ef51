// The one rule for symmetric INT8, on every back end.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "core/host_device.hpp"

namespace serrate {

inline constexpr float kInt8Limit = 127.0F;

// The scale of a row with this largest magnitude. It is never 0, and is not finite if `largest` is not.
SERRATE_HOST_DEVICE float quantize_scale(float largest) {
  const float scale = largest / kInt8Limit;
  return largest == 0 ? 1.0F : scale < FLT_MIN ? FLT_MIN : scale;
}

SERRATE_HOST_DEVICE int8_t quantize(float value, float scale) {
  const float quotient = value / scale;
#ifdef __CUDA_ARCH__
  return static_cast<int8_t>(min(max(__float2int_rn(quotient), -127), 127));  // NaN converts to 0.
#else
  // Floats near the shifter are whole numbers, so the addition rounds. Without branches, loops over this vectorise.
  constexpr float kShifter = 0x1.8p23F;
  const auto bits = __builtin_bit_cast(int32_t, quotient);
  const int32_t magnitude = bits & INT32_MAX;
  const int32_t rounded = __builtin_bit_cast(int32_t, __builtin_bit_cast(float, magnitude) + kShifter) -
                          __builtin_bit_cast(int32_t, kShifter);
  const int32_t clamped = lesser(rounded, 127) & -static_cast<int32_t>(magnitude <= 0x7F800000);
  return static_cast<int8_t>(bits < 0 ? -clamped : clamped);
#endif
}

}  // namespace serrate
