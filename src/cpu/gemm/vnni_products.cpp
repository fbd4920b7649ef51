// vpdpbusd, which Highway 1.0 lacks, adds four products of unsigned and signed bytes to each lane. So the right-hand
// side is raised by 128 as it is packed, with a column in each lane, and 128 times each left row's sum is taken off.
#include "cpu/gemm/vnni_products.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/elementwise/activation.hpp"
#include "cpu/gemm/tile_product.hpp"
#include "cpu/simd/instruction_set.hpp"
#include "cpu/threads/parallel.hpp"

#ifdef __x86_64__
#include <immintrin.h>

#define SERRATE_VNNI __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,avx512vnni")))

// NOLINTBEGIN(portability-simd-intrinsics)
namespace serrate::cpu {
namespace {

constexpr int kLanes = 16, kQuad = 4, kVectorBytes = 64;
constexpr int kBlockRows = 6, kBlockVectors = 4;
static_assert(kBlockVectors * kLanes == kInt8PanelColumns);

// Four places of the depth, for each of a panel's columns.
struct Step {
  __m512i vectors[kBlockVectors];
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
SERRATE_VNNI void pack(Int8Rows right, int64_t depth, Step* panel) {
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

// Rows of the left-hand side against one panel, of which `columns` exist.
struct Strip {
  Int8Rows left;
  const int32_t* corrections;
  const Step* panel;
  int64_t depth, columns;
};

// Calls finish(row, column, which lanes exist, sums) for each vector of sums of kRows rows from `first` on.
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
      own(first + r, i * kLanes, static_cast<__mmask16>(present >> i * kLanes), lanes[r][i]);
    }
  }
}

template <class Finish>
void multiply_strip(const Strip& strip, const Finish& finish) {
  static constexpr decltype(&multiply_rows<1, Finish>) kBlocks[kBlockRows] = {
      multiply_rows<1, Finish>, multiply_rows<2, Finish>, multiply_rows<3, Finish>,
      multiply_rows<4, Finish>, multiply_rows<5, Finish>, multiply_rows<6, Finish>};
  for (int64_t row = 0; row < strip.left.count;) {
    const int64_t rows = next_block_rows(strip.left.count - row, kBlockRows);
    kBlocks[rows - 1](strip, row, finish);
    row += rows;
  }
}

SERRATE_VNNI void find_corrections(Int8Rows left, int64_t depth, int32_t* corrections) {
  for (int64_t row = 0; row < left.count; ++row) corrections[row] = correction_of(left.data + row * left.stride, depth);
}

struct AddTo {
  uint32_t* sums;
  int64_t stride;

  SERRATE_VNNI void operator()(int64_t row, int column, __mmask16 present, __m512i lanes) const {
    uint32_t* to = sums + row * stride + column;
    _mm512_mask_storeu_epi32(to, present, _mm512_add_epi32(_mm512_maskz_loadu_epi32(present, to), lanes));
  }
};

struct ScaleTo {
  float* out;
  int64_t stride;
  const float *row_scales, *scales, *bias;

  SERRATE_VNNI void operator()(int64_t row, int column, __mmask16 present, __m512i lanes) const {
    const __m512 scaled = _mm512_maskz_cvtepi32_ps(present, lanes) * _mm512_set1_ps(row_scales[row]);
    _mm512_mask_storeu_ps(out + row * stride + column, present,
                          _mm512_fmadd_ps(scaled, _mm512_loadu_ps(scales + column), _mm512_loadu_ps(bias + column)));
  }
};

constexpr int64_t kPartRows = 48, kPartColumns = 6 * kInt8PanelColumns;

// One thread's part of the output.
void multiply_part(const LinearProblem& problem, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  const auto load = [](const StridedVector& vector, int64_t first, int64_t count, float* to) {
    if (vector) load_floats(Matrix(vector.data, vector.dtype, 0, vector.stride).from(0, first), 1, count, to, 0);
  };
  float row_scales[kPartRows], scales[kPartColumns] = {}, bias[kPartColumns] = {};
  load(problem.row_scale, row, rows, row_scales);
  load(problem.column_scale, column, columns, scales);
  load(problem.bias, column, columns, bias);
  const Int8Rows left{static_cast<const int8_t*>(problem.x.data) + row * problem.x.row_stride, rows,
                      problem.x.row_stride};
  int32_t corrections[kPartRows];
  find_corrections(left, problem.depth, corrections);
  const Matrix out = Matrix(problem.out.data, problem.out_dtype, problem.out.row_stride).from(row, column);
  const auto multiply = [&](int64_t first, const Matrix& to) {
    const auto* panel =
        static_cast<const Step*>(problem.weight.data) + int8_panel_bytes(problem.depth, column + first) / sizeof(Step);
    multiply_strip({left, corrections, panel, problem.depth, columns - first},
                   ScaleTo{to.as<float>(), to.row_stride, row_scales, scales + first, bias + first});
  };
  for (int64_t first = 0; first < columns; first += kInt8PanelColumns) {
    if (out.has_float_rows() && problem.activation == Activation::kNone) {
      multiply(first, out.from(0, first));
      continue;
    }
    alignas(kVectorBytes) float values[kPartRows * kInt8PanelColumns];
    const int64_t count = std::min(columns - first, kInt8PanelColumns);
    multiply(first, {values, count});
    activate(problem.activation, values, rows * count);
    store_floats(values, count, rows, count, out.from(0, first));
  }
}

}  // namespace

bool has_vnni() { return instruction_set() == InstructionSet::kAvx512 && __builtin_cpu_supports("avx512vnni"); }

void add_vnni_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride) {
  constexpr int64_t kSliceDepth = 512;  // A panel then fits the first cache.
  constexpr int64_t kSliceRows = 128;
  Step panel[kSliceDepth / kQuad];
  int32_t corrections[kSliceRows];
  for (int64_t row = 0; row < left.count; row += kSliceRows) {
    for (int64_t done = 0; done < depth; done += kSliceDepth) {
      const int64_t slice = std::min(depth - done, kSliceDepth);
      const Int8Rows rows{left.data + row * left.stride + done, std::min(left.count - row, kSliceRows), left.stride};
      find_corrections(rows, slice, corrections);
      for (int64_t column = 0; column < right.count; column += kInt8PanelColumns) {
        pack({right.data + column * right.stride + done, right.count - column, right.stride}, slice, panel);
        multiply_strip({rows, corrections, panel, slice, right.count - column},
                       AddTo{sums + row * stride + column, stride});
      }
    }
  }
}

void pack_int8_panels(Int8Rows weight, int64_t depth, void* to) {
  for (int64_t column = 0; column < weight.count; column += kInt8PanelColumns) {
    pack({weight.data + column * weight.stride, weight.count - column, weight.stride}, depth,
         static_cast<Step*>(to) + int8_panel_bytes(depth, column) / sizeof(Step));
  }
}

void multiply_int8_panels(const Context& context, const LinearProblem& problem) {
  const int64_t down = ceil_div(problem.rows, kPartRows), rows = ceil_div(problem.rows, down);
  // Each thread should get several parts.
  const int64_t wanted = context.processors() == 1 ? 1 : ceil_div<int64_t>(int64_t{3} * context.processors(), down);
  const int64_t columns = std::min(round_up(ceil_div(problem.columns, wanted), kInt8PanelColumns), kPartColumns);
  // A thread's parts mostly share their weights.
  parallel_for(context, down * ceil_div(problem.columns, columns), [&](int64_t part, int) {
    const int64_t row = part % down * rows, column = part / down * columns;
    multiply_part(problem, row, std::min(problem.rows - row, rows), column,
                  std::min(problem.columns - column, columns));
  });
}

}  // namespace serrate::cpu
// NOLINTEND(portability-simd-intrinsics)
#else
namespace serrate::cpu {

bool has_vnni() { return false; }
void add_vnni_products(Int8Rows, Int8Rows, int64_t, uint32_t*, int64_t) { __builtin_trap(); }
void pack_int8_panels(Int8Rows, int64_t, void*) { __builtin_trap(); }
void multiply_int8_panels(const Context&, const LinearProblem&) { __builtin_trap(); }

}  // namespace serrate::cpu
#endif
