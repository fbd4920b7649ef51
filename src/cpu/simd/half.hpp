// The 16-bit float types, one value at a time. Both round to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace serrate::cpu {

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFF) > 0x7F800000;
    bits = static_cast<uint16_t>((is_nan ? wide | 0x400000 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = static_cast<uint16_t>((wide >> 16 & 0x8000) | narrow(wide & 0x7FFFFFFF));
  }
  explicit operator float() const { return std::bit_cast<float>((bits & 0x8000U) << 16 | widen(bits & 0x7FFFU)); }

 private:
  static constexpr uint32_t kBiasGap = (127 - 15) << 23;

  static uint32_t narrow(uint32_t magnitude) {
    if (magnitude > 0x7F800000) return 0x7E00;
    if (magnitude >= std::bit_cast<uint32_t>(0x1p16F)) return 0x7C00;
    if (magnitude >= std::bit_cast<uint32_t>(0x1p-14F)) {
      return (magnitude - kBiasGap + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    }
    // Floats just above one half are spaced like the subnormals, so the addition does the rounding.
    return std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  }

  static uint32_t widen(uint32_t magnitude) {
    if (magnitude >= 0x7C00) return magnitude << 13 | 0x7F800000;
    if (magnitude >= 0x400) return (magnitude << 13) + kBiasGap;
    return std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
};

}  // namespace serrate::cpu
