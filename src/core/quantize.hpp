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
  if (quotient != quotient) return 0;
  return static_cast<int8_t>(rintf(lesser(greater(quotient, -kInt8Limit), kInt8Limit)));
}

}  // namespace serrate
