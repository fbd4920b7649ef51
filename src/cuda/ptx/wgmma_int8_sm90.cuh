// The int8 form of wgmma_sm90.cuh: 64 x N x 32 at a time, modulo 2^32. Both operands are summed along their rows.
#pragma once

#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

// clang-format off
#define SERRATE_WGMMA_INT8(n, i0, i1, i2)                                                                      \
  template <class T, int kTransposeA, int kTransposeB>                                                         \
  __device__ __forceinline__ void wgmma(int32_t (&d)[n / 2], uint64_t a, uint64_t b, bool accumulate) {        \
    static_assert(std::is_same_v<T, int8_t> && kTransposeA == 0 && kTransposeB == 0);                          \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %" #i0 ", 0; wgmma.mma_async.sync.aligned.m64n" #n      \
                 "k32.s32.s8.s8 {" SERRATE_NAMES_##n "}, %" #i1 ", %" #i2 ", keep; }"                          \
                 : SERRATE_BIND_##n("+r") : "r"(static_cast<int>(accumulate)), "l"(a), "l"(b));                \
  }

SERRATE_WGMMA_INT8(64, 32, 33, 34)
SERRATE_WGMMA_INT8(128, 64, 65, 66)
SERRATE_WGMMA_INT8(192, 96, 97, 98)
SERRATE_WGMMA_INT8(256, 128, 129, 130)
// clang-format on

}  // namespace serrate::cuda
