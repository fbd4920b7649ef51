// The 8-bit forms of mma.cuh. Byte for byte their operands are laid out like the 16-bit ones: 32 bytes of depth a step.
#pragma once

#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/mma.cuh"

namespace serrate::cuda {

// The type that tensor cores sum products of T in.
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, int8_t>, int32_t, float>;

// c[0..3] += a[0..3] * b, modulo 2^32.
template <class T>
__device__ __forceinline__ void mma(int32_t* c, const uint32_t* a, uint32_t b0, uint32_t b1) {
  static_assert(std::is_same_v<T, int8_t>);
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// FP8 is widened, so every card has it, and its sums are float32.
template <>
__device__ __forceinline__ void mma<Float8>(float* c, const uint32_t* a, uint32_t b0, uint32_t b1) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint2 upper = widen_float8(a[2 * half]), lower = widen_float8(a[2 * half + 1]);
    const uint2 b = widen_float8(half == 0 ? b0 : b1);
    const uint32_t wide[] = {upper.x, lower.x, upper.y, lower.y};
    mma<Half>(c, wide, b.x, b.y);
  }
}

}  // namespace serrate::cuda
