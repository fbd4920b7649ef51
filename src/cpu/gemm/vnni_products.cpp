// vpdpbusd, which Highway 1.0 lacks, adds four products of unsigned and signed bytes to each lane. So the right-hand
// side is raised by 128 as it is packed, with a column in each lane, and 128 times each left row's sum is taken off.
#include "cpu/gemm/vnni_products.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/simd/instruction_set.hpp"

#ifdef __x86_64__
#include <immintrin.h>

#define SERRATE_VNNI __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,avx512vnni")))

// NOLINTBEGIN(portability-simd-intrinsics)
namespace serrate::cpu {
namespace {

constexpr int kLanes = 16, kQuad = 4, kVectorBytes = 64;
constexpr int kBlockRows = 6, kBlockVectors = 4;
constexpr int64_t kPanelDepth = 512;  // A panel then fits the first cache.

// A step is four places of the depth.
struct Panel {
  alignas(kVectorBytes) __m512i steps[kPanelDepth / kQuad][kBlockVectors];
  int64_t columns, depth;
};

__mmask64 first_bits(int64_t count) {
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

// Past the last column, that one is repeated.
SERRATE_VNNI void pack(const int8_t* right, int64_t stride, Panel& panel) {
  for (int vector = 0; vector < kBlockVectors; ++vector) {
    for (int64_t done = 0; done < panel.depth; done += kVectorBytes) {
      __m512i rows[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        const int8_t* column = right + std::min<int64_t>(vector * kLanes + i, panel.columns - 1) * stride;
        rows[i] = _mm512_maskz_loadu_epi8(first_bits(panel.depth - done), column + done);
      }
      transpose(rows);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        panel.steps[done / kQuad + i][vector] = _mm512_xor_si512(rows[i], _mm512_set1_epi8(INT8_MIN));
      }
    }
  }
}

// As an asm statement, since GCC 12 copies each sum to and fro around the intrinsic.
SERRATE_VNNI inline __m512i accumulate(__m512i sums, __m512i raised, __m512i bytes) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(raised), "v"(bytes));
  return sums;
}

// In every lane, minus what raising adds to this row's products.
SERRATE_VNNI inline __m512i correction_of(const int8_t* row, int64_t depth) {
  __m512i sum = _mm512_setzero_si512();
  for (int64_t done = 0; done < depth; done += kVectorBytes) {
    sum = accumulate(sum, _mm512_set1_epi8(INT8_MIN), _mm512_maskz_loadu_epi8(first_bits(depth - done), row + done));
  }
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
#pragma GCC unroll 4
  for (int apart = 1; apart < kLanes; apart *= 2) {
    sum = _mm512_add_epi32(sum, _mm512_permutex2var_epi32(sum, _mm512_xor_si512(lanes, _mm512_set1_epi32(apart)), sum));
  }
  return _mm512_sub_epi32(_mm512_setzero_si512(), sum);
}

template <int kRows>
SERRATE_VNNI void add_rows(Int8Rows left, const Panel& panel, uint32_t* sums, int64_t stride) {
  __m512i lanes[kRows][kBlockVectors];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const __m512i correction = correction_of(left.data + r * left.stride, panel.depth);
#pragma GCC unroll 4
    for (int i = 0; i < kBlockVectors; ++i) lanes[r][i] = correction;
  }
  const int64_t whole = panel.depth / kQuad;
  for (int64_t step = 0; step < whole; ++step) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      int32_t quad = 0;
      std::memcpy(&quad, left.data + r * left.stride + step * kQuad, kQuad);
#pragma GCC unroll 4
      for (int i = 0; i < kBlockVectors; ++i)
        lanes[r][i] = accumulate(lanes[r][i], panel.steps[step][i], _mm512_set1_epi32(quad));
    }
  }
  const auto rest = static_cast<__mmask16>(first_bits(panel.depth % kQuad));
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const int8_t* end = left.data + r * left.stride + whole * kQuad;
    const int32_t quad = rest == 0 ? 0 : _mm_cvtsi128_si32(_mm_maskz_loadu_epi8(rest, end));
#pragma GCC unroll 4
    for (int i = 0; i < kBlockVectors; ++i) {
      if (rest != 0) lanes[r][i] = accumulate(lanes[r][i], panel.steps[whole][i], _mm512_set1_epi32(quad));
      const auto present = static_cast<__mmask16>(first_bits(panel.columns - i * kLanes));
      uint32_t* to = sums + r * stride + i * kLanes;
      _mm512_mask_storeu_epi32(to, present, _mm512_add_epi32(_mm512_maskz_loadu_epi32(present, to), lanes[r][i]));
    }
  }
}

}  // namespace

bool try_vnni_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride) {
  if (instruction_set() != InstructionSet::kAvx512 || !__builtin_cpu_supports("avx512vnni")) return false;
  constexpr decltype(&add_rows<1>) kBlocks[kBlockRows] = {add_rows<1>, add_rows<2>, add_rows<3>,
                                                          add_rows<4>, add_rows<5>, add_rows<6>};
  Panel panel;
  for (int64_t column = 0; column < right.count; column += int64_t{kBlockVectors} * kLanes) {
    for (int64_t done = 0; done < depth; done += kPanelDepth) {
      panel.columns = right.count - column;
      panel.depth = std::min(depth - done, kPanelDepth);
      pack(right.data + column * right.stride + done, right.stride, panel);
      for (int64_t row = 0; row < left.count; row += kBlockRows) {
        const Int8Rows rows{left.data + row * left.stride + done, std::min<int64_t>(left.count - row, kBlockRows),
                            left.stride};
        kBlocks[rows.count - 1](rows, panel, sums + row * stride + column, stride);
      }
    }
  }
  return true;
}

}  // namespace serrate::cpu
// NOLINTEND(portability-simd-intrinsics)
#else
bool serrate::cpu::try_vnni_products(Int8Rows, Int8Rows, int64_t, uint32_t*, int64_t) { return false; }
#endif
