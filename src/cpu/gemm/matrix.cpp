#include "cpu/gemm/matrix.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/math/float8.hpp"

#define HWY_TARGET_INCLUDE "cpu/gemm/matrix.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/vector_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

// Rows of floats to fill. Each has `columns` values, then zeros up to `width`.
struct Target {
  float* data;
  int64_t stride;
  int64_t rows;
  int64_t columns;
  int64_t width;
};

// Each round rotates the bits of an element's (row, column) index by one place.
HWY_INLINE void transpose([[maybe_unused]] Floats (&block)[kLanes]) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int64_t done = 1; done < kLanes; done *= 2) {
    Floats next[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(kFloats, block[2 * i + 1], block[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(kFloats, block[2 * i + 1], block[2 * i]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) block[i] = next[i];
  }
#endif
}

template <class T>
void load_rows(const T* from, int64_t row_stride, const Target to) {
  constexpr int64_t kRowsAhead = 8;  // The processor does not follow short rows from page to page.
  const int64_t whole = to.columns / kLanes * kLanes;
  for (int64_t row = 0; row < to.rows; ++row) {
    const T* source = from + row * row_stride;
    float* target = to.data + row * to.stride;
    const T* later = source + (row + kRowsAhead < to.rows ? kRowsAhead * row_stride : 0);
    for (int64_t i = 0; i < whole; i += kLanes) {
      __builtin_prefetch(later + i, 0, 2);
      store(load(source + i), target + i);
    }
    if (whole < to.columns)
      store_first(load_first(source + whole, to.columns - whole), target + whole, to.width - whole);
  }
}

// Reads `count` columns of kLanes elements, and writes kLanes whole vectors.
template <class T>
HWY_INLINE void transpose_block(const T* from, int64_t column_stride, int64_t count, float* to, int64_t stride) {
  Floats block[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) block[i] = i < count ? load(from + i * column_stride) : splat(0);
  transpose(block);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) store(block[i], to + i * stride);
}

// `from` is the block's first element, and `to` the block.
template <class T>
HWY_NOINLINE void transpose_edge(const T* from, int64_t column_stride, const Target to) {
  float staged[kLanes * kLanes];
  load_rows(from, column_stride, {staged, kLanes, to.columns, to.rows, kLanes});
  transpose_block(staged, kLanes, to.columns, staged, kLanes);
  load_rows(staged, kLanes, {to.data, to.stride, to.rows, to.width, to.width});
}

template <class T>
void load_columns(const T* from, int64_t column_stride, const Target to) {
  for (int64_t column = 0; column < to.columns; column += kLanes) {
    const int64_t columns = std::min(to.columns - column, kLanes);
    const int64_t width = std::min(to.width - column, kLanes);
    for (int64_t row = 0; row < to.rows; row += kLanes) {
      const int64_t rows = std::min(to.rows - row, kLanes);
      const T* source = from + column * column_stride + row;
      float* target = to.data + row * to.stride + column;
      // These are too many short streams for the processor to follow by itself.
      if (column + 2 * kLanes <= to.columns) {
        for (int64_t i = kLanes; i < 2 * kLanes; ++i) __builtin_prefetch(source + i * column_stride, 0, 2);
      }
      if (rows == kLanes && width == kLanes) {
        transpose_block(source, column_stride, columns, target, to.stride);
      } else {
        transpose_edge(source, column_stride, {target, to.stride, rows, columns, width});
      }
    }
  }
}

template <class T>
void load_typed(const Matrix& from, const Target& to) {
  const T* first = from.as<T>();
  if (from.column_stride == 1) return load_rows(first, from.row_stride, to);
  if (from.row_stride == 1 && kLanes > 1) return load_columns(first, from.column_stride, to);
  for (int64_t row = 0; row < to.rows; ++row) {
    for (int64_t i = 0; i < to.width; ++i) {
      to.data[row * to.stride + i] =
          i < to.columns ? static_cast<float>(first[row * from.row_stride + i * from.column_stride]) : 0;
    }
  }
}

void load_float8(const Matrix& from, const Target& to) {
  static constexpr auto kValues = [] {
    std::array<float, 256> values{};
    for (size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] = static_cast<float>(std::bit_cast<Float8>(static_cast<uint8_t>(bits)));
    }
    return values;
  }();
  for (int64_t row = 0; row < to.rows; ++row) {
    const uint8_t* source = from.from(row).as<uint8_t>();
    float* target = to.data + row * to.stride;
    for (int64_t i = 0; i < to.columns; ++i) target[i] = kValues[source[i * from.column_stride]];
    std::fill(target + to.columns, target + to.width, 0.0F);
  }
}

void load_floats(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t stride, bool pads) {
  const Target target{to, stride, rows, columns, pads ? round_up(columns, kLanes) : columns};
  if (from.dtype == DType::kFloat32) return load_typed<float>(from, target);
  if (from.dtype == DType::kFloat16) return load_typed<Half>(from, target);
  if (from.dtype == DType::kBFloat16) return load_typed<BFloat16>(from, target);
  if (from.dtype == DType::kFloat8) return load_float8(from, target);
  load_typed<uint8_t>(from, target);
}

template <class T>
void store_typed(const float* from, int64_t stride, int64_t rows, int64_t columns, const Matrix to) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* source = from + row * stride;
    T* target = to.as<T>() + row * to.row_stride;
    if (to.column_stride == 1) {
      for (int64_t i = 0; i < columns; i += kLanes) {
        store_first(load_first(source + i, columns - i), target + i, columns - i);
      }
    } else {
      for (int64_t i = 0; i < columns; ++i) target[i * to.column_stride] = static_cast<T>(source[i]);
    }
  }
}

void store_floats(const float* from, int64_t stride, int64_t rows, int64_t columns, const Matrix& to) {
  if (to.dtype == DType::kFloat32) return store_typed<float>(from, stride, rows, columns, to);
  if (to.dtype == DType::kFloat16) return store_typed<Half>(from, stride, rows, columns, to);
  store_typed<BFloat16>(from, stride, rows, columns, to);
}

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

void load_floats(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  SERRATE_SIMD(load_floats)(from, rows, columns, to, stride, /*pads=*/false);
}

void pack_floats(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t stride) {
  SERRATE_SIMD(load_floats)(from, rows, columns, to, stride, /*pads=*/true);
}

void store_floats(const float* from, int64_t stride, int64_t rows, int64_t columns, const Matrix& to) {
  SERRATE_SIMD(store_floats)(from, stride, rows, columns, to);
}

void copy_rows(const Matrix& from, int64_t rows, int64_t columns, const Matrix& to) {
  if (columns == 0) return;
  const int64_t run = from.row_stride == columns && to.row_stride == columns ? rows : 1;
  for (int64_t row = 0; row < rows; row += run) {
    std::memmove(to.from(row).data, from.from(row).data, run * columns * size_of(to.dtype));
  }
}

void prefetch_rows(const Matrix& matrix, int64_t rows, int64_t columns) {
  constexpr int64_t kLineBytes = 64;
  const int64_t bytes = size_of(matrix.dtype);
  for (int64_t row = 0; row < rows; ++row) {
    const char* first = matrix.as<char>() + row * matrix.row_stride * bytes;
    for (int64_t i = 0; i < columns * bytes; i += kLineBytes) __builtin_prefetch(first + i, 0, 2);
  }
}

void fill_zeros(const Matrix& to, int64_t rows, int64_t columns) {
  if (to.column_stride == 1 && to.row_stride == columns) {
    columns *= rows;
    rows = 1;
  }
  const int64_t run = to.column_stride == 1 ? columns : 1;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += run) {
      std::memset(to.from(row, column).data, 0, run * size_of(to.dtype));
    }
  }
}

}  // namespace serrate::cpu
#endif
