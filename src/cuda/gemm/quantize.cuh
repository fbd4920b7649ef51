// The steps of core/math/quantize.hpp, on the eight neighbouring values that a thread holds.
#pragma once

#include "core/math/quantize.hpp"
#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

inline constexpr int kRun = 8;
using Run = float[kRun];

// NaN is above all.
__device__ __forceinline__ float greater_magnitude(float largest, float value) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(fabsf(value)));
  return largest;
}

// By a whole warp. An even lane and the next hold one block of channels.
__device__ __forceinline__ void mix_run(Run& values) {
  static_assert(kMixedChannels == 2 * kRun);
  hadamard(values);
  const float sign = lane_index() % 2 == 0 ? 1.0F : -1.0F;
#pragma unroll
  for (float& value : values) value = fmaf(value, sign, __shfl_xor_sync(kAllLanes, value, 1));
}

// The bytes of value * factor, which must be within T's range.
template <class T>
__device__ __forceinline__ uint2 pack_bytes(const Run& values, float factor) {
  uint32_t pairs[kRun / 2];
#pragma unroll
  for (int i = 0; i < kRun; i += 2) {
    if constexpr (std::is_same_v<T, int8_t>) {
      const auto rounded = [&](float value) { return __float_as_uint(fmaf(value, factor, kRoundingShifter)); };
      pairs[i / 2] = __byte_perm(rounded(values[i]), rounded(values[i + 1]), 0x0040);
    } else {
      pairs[i / 2] = narrow_to_float8(values[i] * factor, values[i + 1] * factor);
    }
  }
  return {__byte_perm(pairs[0], pairs[1], 0x5410), __byte_perm(pairs[2], pairs[3], 0x5410)};
}

}  // namespace serrate::cuda
