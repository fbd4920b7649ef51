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
// Enough steps to hide the fetch of a block's output.
constexpr int64_t kLongDepth = 128;

// In the next two, only a row's last vector may be partial.
template <int kVectors>
HWY_INLINE void add_carried(const TileProduct& product, int64_t row, int64_t column, Floats (&sums)[kVectors]) {
  const int64_t last = product.columns - column - (kVectors - 1) * kLanes;
  const float* carried = product.carried.as<float>() + row * product.carried.row_stride + column;
  const Floats weight = splat(product.carried_scales != nullptr ? product.carried_scales[row] : 1);
#pragma GCC unroll 4
  for (int i = 0; i < kVectors; ++i) {
    sums[i] = hn::MulAdd(load_first(carried + i * kLanes, i + 1 < kVectors ? kLanes : last), weight, sums[i]);
  }
}

template <int kVectors>
HWY_INLINE void finish_row(const TileProduct& product, int64_t row, int64_t column, Floats (&sums)[kVectors]) {
  const int64_t last = product.columns - column - (kVectors - 1) * kLanes;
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

// Where the next step reads.
struct Operands {
  const float* left;
  const float* right;
  const float* fetched;  // For later.
};

template <int kRows, int kVectors>
HWY_INLINE void sum_run(const TileProduct& product, int64_t depth, Operands& at, Floats (&sums)[kRows][kVectors]) {
  const int64_t row_stride = product.left.row_stride;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
  for (int64_t step = depth; step > 0; --step) {
    __builtin_prefetch(at.fetched, 0, 2);
    at.fetched += kLanes;
    Floats right_row[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) right_row[i] = load(at.right + i * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Floats factor = splat(at.left[r * row_stride]);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[r][i] = hn::MulAdd(factor, right_row[i], sums[r][i]);
    }
    at.left += product.left.column_stride;
    at.right += product.right.row_stride;
  }
}

template <int kRows, int kVectors>
void multiply_block(const TileProduct& __restrict product, int64_t row, int64_t column, const float* fetched) {
  Operands at{product.left.as<float>() + row * product.left.row_stride, product.right.as<float>() + column, fetched};
  if (product.depth >= kLongDepth) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const float* out = product.out.as<float>() + (row + r) * product.out.row_stride + column;
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) __builtin_prefetch(out + i * kLanes);
    }
  }
  Floats sums[kRows][kVectors];
  sum_run(product, std::min(product.depth, product.run_depth), at, sums);
  if (product.carried) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) add_carried(product, row + r, column, sums[r]);
  }
  for (int64_t rest = product.depth - product.run_depth; HWY_UNLIKELY(rest > 0); rest -= product.run_depth) {
    Floats run[kRows][kVectors];
    sum_run(product, std::min(rest, product.run_depth), at, run);
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] += run[i / kVectors][i % kVectors];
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
  for (int64_t row = 0, block = 0; row < product.rows; ++block) {
    const int64_t rows = next_block_rows(product.rows - row, kBlockRows);
    // A step fetches one vector, so the first blocks cover the next panel. In order, or the processor's own
    // prefetcher falls behind. The others fetch what is already here, which spares the loop a branch.
    const bool fetches = product.next_right != nullptr && block < kVectors;
    const float* fetched = fetches ? product.next_right + block * product.depth * kLanes : product.right.as<float>();
    kBlocks[rows - 1](product, row, column, fetched);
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

void multiply_tile_for(DType dtype, TileProduct product) {
  if (dtype == DType::kFloat32) product.run_depth = product.depth <= 32 ? 8 : 16;
  multiply_tile(product);
}

int64_t pass_columns() { return SERRATE_SIMD(pass_columns)(); }
int64_t whole_vectors(int64_t columns) { return SERRATE_SIMD(whole_vectors)(columns); }

}  // namespace serrate::cpu
#endif
