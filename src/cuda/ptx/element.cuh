// Conversions between the stored float types and float32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "core/dtype.hpp"

namespace serrate::cuda {

using Half = __half;
using BFloat16 = __nv_bfloat16;

template <DType kType>
using ElementOf =
    std::conditional_t<kType == DType::kFloat16, Half, std::conditional_t<kType == DType::kBFloat16, BFloat16, float>>;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Half>;

// Two 16-bit values in a register; `low` is the one at the lower address.
template <class T>
__device__ __forceinline__ uint32_t pack_pair(float low, float high) {
  uint32_t pair;
  if constexpr (kIsHalf<T>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <class T>
__device__ __forceinline__ float2 unpack_pair(uint32_t pair) {
  if constexpr (kIsHalf<T>) {
    return {__half2float(__ushort_as_half(pair & 0xffff)), __half2float(__ushort_as_half(pair >> 16))};
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }
}

// Reads from an array that is either of the kernel's type T or float32.
template <class T>
__device__ __forceinline__ float load_as_float(const void* data, DType dtype, int64_t index) {
  return dtype == DType::kFloat32 ? static_cast<const float*>(data)[index]
                                  : static_cast<float>(static_cast<const T*>(data)[index]);
}

}  // namespace serrate::cuda
