#pragma once

#include <cstdint>

namespace serrate::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr uint32_t kAllLanes = 0xffffffff;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

// Tells the compiler that every lane holds the same value, so that it can use uniform registers and branches.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ __forceinline__ int warp_index() { return uniform(static_cast<int>(threadIdx.x / kWarpSize)); }

// A quad is four neighbouring lanes: those that hold one row of a tensor-core accumulator.
__device__ __forceinline__ float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 1));
  return fmaxf(value, __shfl_xor_sync(kAllLanes, value, 2));
}

__device__ __forceinline__ float quad_sum(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

// Word w of lane l changes places with word l of lane w. It turns a lane's column pairs from four 8-column
// accumulator tiles into 8 neighbouring columns, for one 16-byte access, and back.
__device__ __forceinline__ uint4 quad_transpose(uint4 words) {
  const auto exchange = [](uint32_t& low, uint32_t& high, int distance) {
    const bool upper = (threadIdx.x & distance) != 0;
    const uint32_t received = __shfl_xor_sync(kAllLanes, upper ? low : high, distance);
    low = upper ? received : low;
    high = upper ? high : received;
  };
  exchange(words.x, words.y, 1);
  exchange(words.z, words.w, 1);
  exchange(words.x, words.z, 2);
  exchange(words.y, words.w, 2);
  return words;
}

}  // namespace serrate::cuda
