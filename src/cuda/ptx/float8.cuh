// Conversions of e4m3 values. float16 holds each of them exactly.
#pragma once

#include "core/math/float8.hpp"
#include "cuda/ptx/element.cuh"

namespace serrate::cuda {

// Two pairs from four bytes: x has the low two.
__device__ __forceinline__ uint2 widen_float8(uint32_t bytes) {
  uint2 pairs;
#if __CUDA_ARCH__ >= 890
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs.x), "=r"(pairs.y)
      : "r"(bytes));
#else
  // Moved into place, the bits are a float16 of 2^-8 times the value. Only a NaN carries into the top of the exponent.
  const auto widen = [](uint32_t spread) {
    const uint32_t magnitude = spread >> 1 & 0x3F803F80;
    uint32_t pair = (spread & 0x80008000) | magnitude | ((magnitude + 0x00800080) & 0x40004000);
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5C005C00));
    return pair;
  };
  pairs = {widen(__byte_perm(bytes, 0, 0x1404)), widen(__byte_perm(bytes, 0, 0x3424))};
#endif
  return pairs;
}

// Four pairs of a 16-bit type from eight bytes. bfloat16 holds each value exactly too.
template <class T>
__device__ __forceinline__ uint4 widen_float8(uint2 bytes) {
  const auto convert = [](uint32_t halves) {
    if constexpr (kIsHalf<T>) return halves;
    const float2 pair = unpack_pair<Half>(halves);
    return __byte_perm(__float_as_uint(pair.x), __float_as_uint(pair.y), 0x7632);
  };
  const uint2 low = widen_float8(bytes.x), high = widen_float8(bytes.y);
  return {convert(low.x), convert(low.y), convert(high.x), convert(high.y)};
}

// Two bytes, as Float8 rounds them.
__device__ __forceinline__ uint32_t narrow_to_float8(float low, float high) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return Float8(low).bits | Float8(high).bits << 8;
#endif
}

__device__ __forceinline__ uint32_t narrow_to_float8(float a, float b, float c, float d) {
  uint32_t bytes;
  asm("mov.b32 %0, {%1, %2};"
      : "=r"(bytes)
      : "h"(static_cast<uint16_t>(narrow_to_float8(a, b))), "h"(static_cast<uint16_t>(narrow_to_float8(c, d))));
  return bytes;
}

// A row of bfloat16 becomes float16 to meet widened FP8. These two find its largest magnitude, and then scale it.
class HalfRange {
 public:
  __device__ __forceinline__ void add(uint32_t pair) {
    both_ = __hmax2(both_, __habs2(reinterpret_cast<__nv_bfloat162&>(pair)));
  }
  __device__ __forceinline__ float largest() const { return fmaxf(__low2float(both_), __high2float(both_)); }

 private:
  __nv_bfloat162 both_{};
};

struct HalfScale {
  float unit;  // The power of two that the row's products must be multiplied by, which is 1 unless it is tiny or huge.
  __nv_bfloat162 factor;

  __device__ __forceinline__ explicit HalfScale(float largest) {
    const bool fits = largest == 0 || (largest >= 0x1p-4F && largest < 0x1p15F);
    // Otherwise the largest value lands just below 2^15.
    const uint32_t exponent = fits ? 127 << 23 : (__float_as_uint(fmaxf(largest, 0x1p-100F)) & 0x7F800000) - (14 << 23);
    unit = __uint_as_float(exponent);
    factor = __float2bfloat162_rn(__uint_as_float((254 << 23) - exponent));
  }

  __device__ __forceinline__ uint32_t convert(uint32_t pair) const {
    reinterpret_cast<__nv_bfloat162&>(pair) *= factor;
    const float2 wide = unpack_pair<BFloat16>(pair);
    return pack_pair<Half>(wide.x, wide.y);
  }
};

}  // namespace serrate::cuda
