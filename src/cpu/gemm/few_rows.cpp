#include "cpu/gemm/few_rows.hpp"

#include "core/host_device.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/few_rows.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/vector_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

// Several rows of the weights at once hide the latency of memory and of the sums. Past the end, the last is repeated.
constexpr int kColumns = 4;

template <class T, int kRows>
void multiply_rows(const Matrix& x, const Matrix& weight, int64_t columns, int64_t depth, float* sums, int64_t stride) {
  for (int64_t first = 0; first < columns; first += kColumns) {
    const T* weights[kColumns];
    for (int j = 0; j < kColumns; ++j) weights[j] = weight.as<T>() + lesser(first + j, columns - 1) * weight.row_stride;
    Floats lanes[kRows * kColumns];
#pragma GCC unroll 8
    for (Floats& lane : lanes) lane = splat(0);
    for (int64_t k = 0; k < depth; k += kLanes) {
      Floats rows[kRows];
#pragma GCC unroll 2
      for (int i = 0; i < kRows; ++i) rows[i] = load_first(x.as<T>() + i * x.row_stride + k, depth - k);
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) {
        const Floats column = load_first(weights[j] + k, depth - k);
#pragma GCC unroll 2
        for (int i = 0; i < kRows; ++i) lanes[j * kRows + i] = hn::MulAdd(rows[i], column, lanes[j * kRows + i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kColumns; ++i) {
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

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

void multiply_few_rows(const Matrix& x, int64_t rows, const Matrix& weight, int64_t columns, int64_t depth, float* sums,
                       int64_t stride) {
  SERRATE_SIMD(multiply_few_rows)(x, rows, weight, columns, depth, sums, stride);
}

}  // namespace serrate::cpu
#endif
