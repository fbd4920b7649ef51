// A block of up to 6 rows by 4 vectors (2 with only 16 registers) stays in registers for the whole depth. Each step
// loads one row of the right-hand side and broadcasts one element from each row of the left.
#include "cpu/gemm/tile_product.hpp"

#include <algorithm>

#define HWY_TARGET_INCLUDE "cpu/gemm/tile_product.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/vector_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

constexpr int kBlockRows = 6;
constexpr int kBlockVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

// The epilogue of one row of a block. Only the last vector may be partial.
template <int kVectors>
HWY_INLINE void finish_row(const TileProduct& product, int64_t row, int64_t column, Floats (&sums)[kVectors]) {
  const int64_t last = product.columns - column - (kVectors - 1) * kLanes;
  if (product.carried) {
    const float* carried = product.carried.as<float>() + row * product.carried.row_stride + column;
    const Floats weight = splat(product.carried_scales != nullptr ? product.carried_scales[row] : 1);
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      sums[i] = hn::MulAdd(load_first(carried + i * kLanes, i + 1 < kVectors ? kLanes : last), weight, sums[i]);
    }
  }
  const Floats scale = splat(product.row_scales != nullptr ? product.scale * product.row_scales[row] : product.scale);
  const float* bias = product.bias;
  float* out = product.out.as<float>() + row * product.out.row_stride + column;
#pragma GCC unroll 4
  for (int i = 0; i < kVectors; ++i) {
    const int64_t count = i + 1 < kVectors ? kLanes : last;
    const Floats shift = bias != nullptr ? load_first(bias + column + i * kLanes, count) : splat(0);
    store_first(hn::MulAdd(sums[i], scale, shift), out + i * kLanes, count);
  }
}

template <int kRows, int kVectors>
void multiply_block(const TileProduct& __restrict product, int64_t row, int64_t column) {
  const int64_t row_stride = product.left.row_stride;
  const float* left = product.left.as<float>() + row * row_stride;
  const float* right = product.right.as<float>() + column;
  Floats sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
  for (int64_t step = product.depth; step > 0; --step) {
    Floats right_row[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) right_row[i] = load(right + i * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Floats factor = splat(left[r * row_stride]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[r][i] = hn::MulAdd(factor, right_row[i], sums[r][i]);
    }
    left += product.left.column_stride;
    right += product.right.row_stride;
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) finish_row(product, row + r, column, sums[r]);
}

template <int kVectors>
void multiply_columns(const TileProduct& product, int64_t column) {
  if constexpr (kVectors > 1) {
    if (product.columns - column <= (kVectors - 1) * kLanes) return multiply_columns<kVectors - 1>(product, column);
  }
  static constexpr decltype(&multiply_block<1, 1>) kBlocks[kBlockRows] = {
      multiply_block<1, kVectors>, multiply_block<2, kVectors>, multiply_block<3, kVectors>,
      multiply_block<4, kVectors>, multiply_block<5, kVectors>, multiply_block<6, kVectors>};
  for (int64_t row = 0; row < product.rows;) {
    // The last two blocks share their rows evenly: a thin one has too few sums to hide a multiplication's latency.
    const int64_t rest = product.rows - row;
    const int64_t rows = rest <= kBlockRows ? rest : std::min<int64_t>((rest + 1) / 2, kBlockRows);
    kBlocks[rows - 1](product, row, column);
    row += rows;
  }
}

void multiply_tile(const TileProduct& product) {
  for (int64_t column = 0; column < product.columns; column += kBlockVectors * kLanes) {
    multiply_columns<kBlockVectors>(product, column);
  }
}

int64_t pass_columns() { return std::max<int64_t>(kBlockVectors * kLanes, kMaxLanes); }

int64_t whole_vectors(int64_t columns) { return round_up(columns, kLanes); }

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

void multiply_tile(const TileProduct& product) { SERRATE_SIMD(multiply_tile)(product); }

void multiply_tile_for(DType dtype, const TileProduct& product) {
  const int64_t length = dtype != DType::kFloat32 ? product.depth : product.depth <= 32 ? 8 : 16;
  TileProduct rest = product;
  while (rest.depth > length) {
    multiply_tile(
        {rest.rows, rest.columns, length, rest.left, rest.right, rest.out, rest.carried, rest.carried_scales});
    rest.depth -= length;
    rest.left = rest.left.from(0, length);
    rest.right = rest.right.from(length, 0);
    rest.carried = rest.out;
    rest.carried_scales = nullptr;
  }
  multiply_tile(rest);
}

int64_t pass_columns() { return SERRATE_SIMD(pass_columns)(); }
int64_t whole_vectors(int64_t columns) { return SERRATE_SIMD(whole_vectors)(columns); }

}  // namespace serrate::cpu
#endif
