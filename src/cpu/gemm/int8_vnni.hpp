// The int8 micro-kernel of AVX-512 VNNI.
//
// vpdpbusd, which Highway 1.0 lacks, adds four products of unsigned and signed bytes to each lane. So the right-hand
// side is raised by 128 as it is packed, with a column in each lane, and 128 times each left row's sum is taken off.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#include "cpu/gemm/int8_strip.hpp"
#include "cpu/simd/instruction_set.hpp"

#define SERRATE_VNNI __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,avx512vnni")))

// NOLINTBEGIN(portability-simd-intrinsics)
namespace serrate::cpu::int8_kernel {

inline constexpr int kLanes = 16, kVectorBytes = 64;
inline constexpr int kBlockRows = 6, kBlockVectors = 4;
static_assert(kBlockVectors * kLanes == kInt8PanelColumns);

struct Step {
  __m512i vectors[kBlockVectors];
};

inline bool is_usable() { return instruction_set() == InstructionSet::kAvx512 && __builtin_cpu_supports("avx512vnni"); }

inline __mmask64 first_bits(int64_t count) {
  return count >= kVectorBytes ? ~__mmask64{0} : (__mmask64{1} << std::max<int64_t>(count, 0)) - 1;
}

SERRATE_VNNI inline void transpose(__m512i (&rows)[kLanes]) {
  const __m512i low = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(kLanes / 2));
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    __m512i zipped[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
      zipped[i] = _mm512_permutex2var_epi32(rows[i / 2], i % 2 == 0 ? low : high, rows[i / 2 + kLanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

SERRATE_VNNI inline void pack(Int8Rows right, int64_t depth, Step* panel) {
  for (int vector = 0; vector < kBlockVectors; ++vector) {
    for (int64_t done = 0; done < depth; done += kVectorBytes) {
      __m512i rows[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        const int8_t* column = right.data + std::min<int64_t>(vector * kLanes + i, right.count - 1) * right.stride;
        rows[i] = _mm512_maskz_loadu_epi8(first_bits(depth - done), column + done);
      }
      transpose(rows);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (done + i * kQuad < depth)
          panel[done / kQuad + i].vectors[vector] = _mm512_xor_si512(rows[i], _mm512_set1_epi8(INT8_MIN));
      }
    }
  }
}

// As an asm statement, since GCC 12 copies each sum to and fro around the intrinsic.
SERRATE_VNNI inline __m512i accumulate(__m512i sums, __m512i raised, __m512i bytes) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(raised), "v"(bytes));
  return sums;
}

// Minus what raising adds to this row's products.
SERRATE_VNNI inline int32_t correction_of(const int8_t* row, int64_t depth) {
  __m512i sum = _mm512_setzero_si512();
  for (int64_t done = 0; done < depth; done += kVectorBytes) {
    sum = accumulate(sum, _mm512_set1_epi8(INT8_MIN), _mm512_maskz_loadu_epi8(first_bits(depth - done), row + done));
  }
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
#pragma GCC unroll 4
  for (int apart = 1; apart < kLanes; apart *= 2) {
    sum = _mm512_add_epi32(sum, _mm512_permutex2var_epi32(sum, _mm512_xor_si512(lanes, _mm512_set1_epi32(apart)), sum));
  }
  return _mm512_cvtsi512_si32(_mm512_sub_epi32(_mm512_setzero_si512(), sum));
}

SERRATE_VNNI inline void find_corrections(Int8Rows left, int64_t depth, int32_t* corrections) {
  for (int64_t row = 0; row < left.count; ++row) corrections[row] = correction_of(left.data + row * left.stride, depth);
}

SERRATE_VNNI inline void write(const AddTo& to, int64_t row, int column, __mmask16 present, __m512i lanes) {
  uint32_t* sums = to.sums + row * to.stride + column;
  _mm512_mask_storeu_epi32(sums, present, _mm512_add_epi32(_mm512_maskz_loadu_epi32(present, sums), lanes));
}

SERRATE_VNNI inline void write(const ScaleTo& to, int64_t row, int column, __mmask16 present, __m512i lanes) {
  const __m512 scaled = _mm512_maskz_cvtepi32_ps(present, lanes) * _mm512_set1_ps(to.row_scales[row]);
  _mm512_mask_storeu_ps(
      to.out + row * to.stride + column, present,
      _mm512_fmadd_ps(scaled, _mm512_loadu_ps(to.scales + column), _mm512_loadu_ps(to.bias + column)));
}

template <int kRows, class Finish>
SERRATE_VNNI void multiply_rows(const Strip& strip, int64_t first, const Finish& finish) {
  const int8_t* const left = strip.left.data + first * strip.left.stride;
  const int64_t stride = strip.left.stride, whole = strip.depth / kQuad;
  const Step* const panel = strip.panel;
  __m512i lanes[kRows][kBlockVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kBlockVectors; ++i)
    lanes[i % kRows][i / kRows] = _mm512_set1_epi32(strip.corrections[first + i % kRows]);
  for (int64_t step = 0; step < whole; ++step) {
    const Step right = {
        {panel[step].vectors[0], panel[step].vectors[1], panel[step].vectors[2], panel[step].vectors[3]}};
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      int32_t quad = 0;
      std::memcpy(&quad, left + r * stride + step * kQuad, kQuad);
#pragma GCC unroll 4
      for (int i = 0; i < kBlockVectors; ++i)
        lanes[r][i] = accumulate(lanes[r][i], right.vectors[i], _mm512_set1_epi32(quad));
    }
  }
  const auto rest = static_cast<__mmask16>(first_bits(strip.depth % kQuad));
  const __mmask64 present = first_bits(strip.columns);
  const Finish own = finish;  // A copy, which its stores cannot change.
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const int32_t quad =
        rest == 0 ? 0 : _mm_cvtsi128_si32(_mm_maskz_loadu_epi8(rest, left + r * stride + whole * kQuad));
#pragma GCC unroll 4
    for (int i = 0; i < kBlockVectors; ++i) {
      if (rest != 0) lanes[r][i] = accumulate(lanes[r][i], panel[whole].vectors[i], _mm512_set1_epi32(quad));
      write(own, first + r, i * kLanes, static_cast<__mmask16>(present >> i * kLanes), lanes[r][i]);
    }
  }
}

}  // namespace serrate::cpu::int8_kernel
// NOLINTEND(portability-simd-intrinsics)
