// The 8-bit forms of wgmma_sm90.cuh: 64 x N x 32 at a time, with both operands summed along their rows. int8 is summed
// modulo 2^32.
#pragma once

#include "cuda/ptx/mma_bytes.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

// clang-format off
#define SERRATE_WGMMA_BYTES(n, Element, types, signs, constraint, i0, i1, i2)                                  \
  template <class T, int kTransposeA, int kTransposeB>                                                         \
    requires std::is_same_v<T, Element>                                                                        \
  __device__ __forceinline__ void wgmma(SumOf<Element> (&d)[n / 2], uint64_t a, uint64_t b, bool accumulate) { \
    static_assert(kTransposeA == 0 && kTransposeB == 0);                                                       \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #i0 ", 0; wgmma.mma_async.sync.aligned.m64n" #n      \
                 "k32." types " {" SERRATE_NAMES_##n "}, %" #i1 ", %" #i2 ", keep" signs "; }"                 \
                 : SERRATE_BIND_##n(constraint) : "r"(static_cast<int>(accumulate)), "l"(a), "l"(b));          \
  }
#define SERRATE_WGMMA_8_BITS(n, ...)                                                                           \
  SERRATE_WGMMA_BYTES(n, int8_t, "s32.s8.s8", "", "+r", __VA_ARGS__)                                           \
  SERRATE_WGMMA_BYTES(n, Float8, "f32.e4m3.e4m3", ", 1, 1", "+f", __VA_ARGS__)

// FP8 with A in four registers. A lane has 4 neighbouring bytes in each; the last two lie 16 columns on.
#define SERRATE_WGMMA_FROM_REGISTERS(n, i0, i1, i2, i3, i4, i5)                                                \
  __device__ __forceinline__ void wgmma_float8(float (&d)[n / 2], const uint32_t* a, uint64_t b, bool accumulate) { \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #i0 ", 0; wgmma.mma_async.sync.aligned.m64n" #n      \
                 "k32.f32.e4m3.e4m3 {" SERRATE_NAMES_##n "}, {%" #i1 ",%" #i2 ",%" #i3 ",%" #i4 "}, %" #i5     \
                 ", keep, 1, 1; }"                                                                             \
                 : SERRATE_BIND_##n("+f")                                                                      \
                 : "r"(static_cast<int>(accumulate)), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));     \
  }

SERRATE_WGMMA_FROM_REGISTERS(72, 36, 37, 38, 39, 40, 41)
SERRATE_WGMMA_FROM_REGISTERS(136, 68, 69, 70, 71, 72, 73)
SERRATE_WGMMA_8_BITS(64, 32, 33, 34)
SERRATE_WGMMA_8_BITS(128, 64, 65, 66)
SERRATE_WGMMA_8_BITS(192, 96, 97, 98)
SERRATE_WGMMA_8_BITS(256, 128, 129, 130)
// clang-format on

}  // namespace serrate::cuda
