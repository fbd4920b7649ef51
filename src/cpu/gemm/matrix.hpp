// Strided matrices of any float type, and their conversion to and from float32.
#pragma once

#include <cstdint>

#include "core/dtype.hpp"

namespace serrate::cpu {

// Strides are in elements. The sizes travel beside the matrix.
struct Matrix {
  Matrix() = default;
  Matrix(const void* first, DType type, int64_t rows_apart, int64_t columns_apart = 1)
      : data(const_cast<void*>(first)), dtype(type), row_stride(rows_apart), column_stride(columns_apart) {}
  Matrix(const float* first, int64_t rows_apart) : Matrix(first, DType::kFloat32, rows_apart) {}

  explicit operator bool() const { return dtype != DType::kNone; }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  bool has_float_rows() const { return dtype == DType::kFloat32 && column_stride == 1; }

  Matrix transposed() const { return {data, dtype, column_stride, row_stride}; }
  Matrix shifted(int64_t elements) const {
    return {as<char>() + elements * size_of(dtype), dtype, row_stride, column_stride};
  }
  // The part that starts at this row and column.
  Matrix from(int64_t row, int64_t column = 0) const { return shifted(row * row_stride + column * column_stride); }

  void* data = nullptr;
  DType dtype = DType::kNone;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// Converts float32, float16, bfloat16, FP8 or bool (as its byte's value) into rows of floats that are `stride` apart.
// It is fast if either axis of `from` is contiguous.
void load_floats(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t stride);

// The same, and pads each row with zeros to whole vectors, as a tile product's right-hand side needs.
// That is at most kMaxLanes - 1 floats more.
void pack_floats(const Matrix& from, int64_t rows, int64_t columns, float* to, int64_t stride);

// The reverse of load_floats() for the three float types, rounding to nearest even.
void store_floats(const float* from, int64_t stride, int64_t rows, int64_t columns, const Matrix& to);

// These two take any type. A copy's rows are contiguous, and it may be onto itself.
void copy_rows(const Matrix& from, int64_t rows, int64_t columns, const Matrix& to);
void fill_zeros(const Matrix& to, int64_t rows, int64_t columns);

// Starts bringing contiguous rows into the cache.
void prefetch_rows(const Matrix& matrix, int64_t rows, int64_t columns);

// Converts `count` contiguous elements.
inline void to_floats(const void* from, DType dtype, int64_t count, float* to) {
  load_floats({from, dtype, 0}, 1, count, to, 0);
}

inline void from_floats(const float* from, int64_t count, void* to, DType dtype) {
  store_floats(from, 0, 1, count, {to, dtype, 0});
}

}  // namespace serrate::cpu
