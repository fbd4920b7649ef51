#include "cpu/gemm/dot_products.hpp"

#include "core/host_device.hpp"
#include "cpu/gemm/int8_panels.hpp"

#define HWY_TARGET_INCLUDE "cpu/gemm/dot_products.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/vector_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

// Several rows of the weights at once hide the latency of memory and of the sums. Past the end, the last is repeated.
constexpr int kBlockColumns = 4;

template <class T, int kRows>
void multiply_rows(const Matrix& x, const Matrix& weight, int64_t columns, int64_t depth, float* sums, int64_t stride) {
  for (int64_t first = 0; first < columns; first += kBlockColumns) {
    const T* weights[kBlockColumns];
    for (int j = 0; j < kBlockColumns; ++j)
      weights[j] = weight.as<T>() + lesser(first + j, columns - 1) * weight.row_stride;
    Floats lanes[kRows * kBlockColumns];
#pragma GCC unroll 8
    for (Floats& lane : lanes) lane = splat(0);
    for (int64_t k = 0; k < depth; k += kLanes) {
      Floats rows[kRows];
#pragma GCC unroll 2
      for (int i = 0; i < kRows; ++i) rows[i] = load_first(x.as<T>() + i * x.row_stride + k, depth - k);
#pragma GCC unroll 4
      for (int j = 0; j < kBlockColumns; ++j) {
        const Floats column = load_first(weights[j] + k, depth - k);
#pragma GCC unroll 2
        for (int i = 0; i < kRows; ++i) lanes[j * kRows + i] = hn::MulAdd(rows[i], column, lanes[j * kRows + i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kBlockColumns; ++i) {
      sums[i % kRows * stride + lesser(first + i / kRows, columns - 1)] =
          hn::GetLane(hn::SumOfLanes(kFloats, lanes[i]));
    }
  }
}

template <class T>
void multiply_typed(const Matrix& x, int64_t rows, const Matrix& weight, int64_t columns, int64_t depth, float* sums,
                    int64_t stride) {
  for (int64_t row = 0; row < rows; row += 2) {
    const auto multiply = rows - row > 1 ? multiply_rows<T, 2> : multiply_rows<T, 1>;
    multiply(x.from(row), weight, columns, depth, sums + row * stride, stride);
  }
}

void multiply_few_rows(const Matrix& x, int64_t rows, const Matrix& weight, int64_t columns, int64_t depth, float* sums,
                       int64_t stride) {
  const auto multiply = x.dtype == DType::kFloat32   ? multiply_typed<float>
                        : x.dtype == DType::kFloat16 ? multiply_typed<Half>
                                                     : multiply_typed<BFloat16>;
  multiply(x, rows, weight, columns, depth, sums, stride);
}

// NEON needs two registers for each sum, so 3 rows by 4 columns take 24 of its 32.
constexpr int kBlockRows = HWY_TARGET == HWY_AVX3 ? 4 : HWY_TARGET == HWY_NEON ? 3 : 2;

// Returns how much of the depth it covered.
template <int kRows, int kColumns>
HWY_INLINE int64_t add_vectors([[maybe_unused]] Int8Rows left, [[maybe_unused]] Int8Rows right,
                               [[maybe_unused]] int64_t depth, [[maybe_unused]] uint32_t (&sums)[kRows * kColumns]) {
  int64_t done = 0;
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
  constexpr hn::ScalableTag<int32_t> kInts;
  constexpr hn::ScalableTag<int16_t> kShorts;
  constexpr hn::Rebind<int8_t, hn::ScalableTag<int16_t>> kBytes;
  constexpr int64_t kStep = hn::MaxLanes(kShorts);
  // NEON puts half of the products in a second sum. x86 adds each pair into the first, and leaves one zero unused.
  constexpr int kSeconds = HWY_TARGET == HWY_NEON ? kRows * kColumns : 1;
  hn::Vec<hn::ScalableTag<int32_t>> lanes[kRows * kColumns], seconds[kSeconds];
#pragma GCC unroll 16
  for (auto& lane : lanes) lane = hn::Zero(kInts);
#pragma GCC unroll 16
  for (auto& lane : seconds) lane = hn::Zero(kInts);
  for (; done + kStep <= depth; done += kStep) {
    hn::Vec<hn::ScalableTag<int16_t>> rows[kRows];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i)
      rows[i] = hn::PromoteTo(kShorts, hn::LoadU(kBytes, left.data + i * left.stride + done));
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      const auto column = hn::PromoteTo(kShorts, hn::LoadU(kBytes, right.data + j * right.stride + done));
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) {
        const int at = i * kColumns + j;
        lanes[at] = hn::ReorderWidenMulAccumulate(kInts, rows[i], column, lanes[at], seconds[at % kSeconds]);
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kColumns; ++i) {
    if constexpr (HWY_TARGET == HWY_NEON) lanes[i] += seconds[i];
    sums[i] = hn::GetLane(hn::SumOfLanes(kInts, lanes[i]));
  }
#endif
  return done;
}

HWY_NOINLINE uint32_t dot(const int8_t* left, const int8_t* right, int64_t depth) {
  uint32_t sum = 0;
  for (int64_t i = 0; i < depth; ++i) sum += left[i] * right[i];
  return sum;
}

template <int kRows, int kColumns>
void add_block(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride) {
  uint32_t block[kRows * kColumns] = {};
  const int64_t done = add_vectors<kRows, kColumns>(left, right, depth, block);
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < kColumns; ++j) sums[i * stride + j] += block[i * kColumns + j];
    for (int j = 0; j < kColumns && done < depth; ++j) {
      sums[i * stride + j] +=
          dot(left.data + i * left.stride + done, right.data + j * right.stride + done, depth - done);
    }
  }
}

Int8Rows from(Int8Rows rows, int64_t first) {
  return {rows.data + first * rows.stride, rows.count - first, rows.stride};
}

template <int kRows>
void add_strip(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride) {
  int64_t column = 0;
  for (; column + kBlockColumns <= right.count; column += kBlockColumns) {
    add_block<kRows, kBlockColumns>(left, from(right, column), depth, sums + column, stride);
  }
  for (; column < right.count; ++column) add_block<kRows, 1>(left, from(right, column), depth, sums + column, stride);
}

void add_int8_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride) {
  int64_t row = 0;
  for (; row + kBlockRows <= left.count; row += kBlockRows) {
    add_strip<kBlockRows>(from(left, row), right, depth, sums + row * stride, stride);
  }
  for (; row < left.count; ++row) add_strip<1>(from(left, row), right, depth, sums + row * stride, stride);
}

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

void multiply_few_rows(const Matrix& x, int64_t rows, const Matrix& weight, int64_t columns, int64_t depth, float* sums,
                       int64_t stride) {
  SERRATE_SIMD(multiply_few_rows)(x, rows, weight, columns, depth, sums, stride);
}

void add_int8_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride) {
  if (has_int8_panels()) return add_panel_products(left, right, depth, sums, stride);
  SERRATE_SIMD(add_int8_products)(left, right, depth, sums, stride);
}

}  // namespace serrate::cpu
#endif
