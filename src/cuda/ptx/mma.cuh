// Warp-wide tensor-core products, for sm_80 and later.
//
// Lane l holds, with g = l / 4 and t = l % 4:
//   A 16x16  a[0]: row g, columns 2t and 2t + 1;  a[1]: row g + 8;  a[2], a[3]: the same, 8 columns on
//   B 16x8   b0: column g, rows 2t and 2t + 1;  b1: 8 rows on
//   C 16x8   c[0], c[1]: row g, columns 2t and 2t + 1;  c[2], c[3]: row g + 8
#pragma once

#include "cuda/ptx/element.cuh"

namespace serrate::cuda {

// c[0..3] += a[0..3] * b.
template <class T>
__device__ __forceinline__ void mma(float* c, const uint32_t* a, uint32_t b0, uint32_t b1) {
#define SERRATE_MMA(type)                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "         \
      "{%0,%1,%2,%3};"                                       \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIsHalf<T>) {
    SERRATE_MMA("f16");
  } else {
    SERRATE_MMA("bf16");
  }
#undef SERRATE_MMA
}

// Loads four 8x8 matrices of 16-bit values; lane l gives the shared address of row l % 8 of matrix l / 8.
__device__ __forceinline__ void load_matrices(uint32_t* words, uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(uint32_t* words, uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

// Transposes an 8x8 matrix of 16-bit values that the warp holds in one register.
__device__ __forceinline__ uint32_t transpose_matrix(uint32_t word) {
  uint32_t result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(word));
  return result;
}

// Float32 products on the 16-bit tensor cores: a value is the sum of three bfloat16 planes.
inline constexpr int kFloatPlanes = 3;

// Takes the next plane off two values, leaving their remainders.
__device__ __forceinline__ uint32_t peel_plane(float& low, float& high) {
  const uint32_t pair = pack_pair<BFloat16>(low, high);
  const float2 taken = unpack_pair<BFloat16>(pair);
  low -= taken.x;
  high -= taken.y;
  return pair;
}

// c += a * b to float32 accuracy, or to 16 bits if not `exact`. The B operand is b[plane][first] and the word after.
__device__ __forceinline__ void mma_planes(float* c, const uint32_t (&a)[kFloatPlanes][4],
                                           const uint32_t (&b)[kFloatPlanes][4], int first, bool exact) {
  // Tensor cores truncate as they add, so the terms are summed apart from c, smallest first.
  float sum[4] = {};
  const auto add = [&](int i, int j) { mma<BFloat16>(sum, a[i], b[j][first], b[j][first + 1]); };
  if (exact) {
    add(2, 0);
    add(0, 2);
    add(1, 1);
  }
  add(1, 0);
  add(0, 1);
  add(0, 0);
#pragma unroll
  for (int i = 0; i < 4; ++i) c[i] += sum[i];
}

// The converse of load_matrices(), for sm_90 and later.
__device__ __forceinline__ void store_matrices(uint32_t address, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address), "r"(a), "r"(b), "r"(c),
               "r"(d)
               : "memory");
}

}  // namespace serrate::cuda
