// The e4m3 type of FP8, one value at a time.
#pragma once

#include <bit>
#include <cstdint>

#include "core/host_device.hpp"

namespace serrate {

struct Float8 {
  uint8_t bits;

  Float8() = default;
  // Rounds to nearest, ties to even. Whatever is too large becomes the largest value.
  SERRATE_HOST_DEVICE explicit Float8(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = static_cast<uint8_t>((wide >> 24 & 0x80) | narrow(wide & 0x7FFFFFFF));
  }
  SERRATE_HOST_DEVICE constexpr explicit operator float() const {
    return std::bit_cast<float>((bits & 0x80U) << 24 | widen(bits & 0x7FU));
  }

 private:
  static constexpr uint32_t kBiasGap = (127 - 7) << 23;
  static constexpr uint32_t kNaN = 0x7F;

  SERRATE_HOST_DEVICE static uint32_t narrow(uint32_t magnitude) {
    if (magnitude > 0x7F800000) return kNaN;
    if (magnitude >= std::bit_cast<uint32_t>(0x1p-6F)) {
      return lesser((magnitude - kBiasGap + 0x7FFFF + (magnitude >> 20 & 1)) >> 20, kNaN - 1);
    }
    // Floats just above 2^14 are spaced like the subnormals, so the addition does the rounding.
    return std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) - std::bit_cast<uint32_t>(0x1p14F);
  }

  SERRATE_HOST_DEVICE static constexpr uint32_t widen(uint32_t magnitude) {
    if (magnitude == kNaN) return 0x7FC00000;
    if (magnitude >= 8) return (magnitude << 20) + kBiasGap;
    return std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-9F);
  }
};

}  // namespace serrate
