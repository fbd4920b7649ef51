// Arithmetic on rows of any float type, a small block at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <type_traits>

#include "cpu/gemm/matrix.hpp"

namespace serrate::cpu {

inline constexpr int64_t kStripColumns = 256;

// The columns that one work item takes of a wide row.
struct Strip {
  Strip(int64_t index, int64_t width) : first(index * kStripColumns), columns(std::min(width - first, kStripColumns)) {}

  static int64_t count(int64_t width) { return ceil_div(width, kStripColumns); }

  int64_t first;
  int64_t columns;
};

// Rows of one strip, end to end, in the type that sums them: double for float64, and otherwise float.
template <class Real>
class RowBlock {
 public:
  static constexpr int64_t kCapacity = 8 * kStripColumns;

  explicit RowBlock(int64_t columns) : columns_(columns) {}

  int64_t rows() const { return rows_; }
  int64_t size() const { return rows_ * columns_; }
  Real* data() { return values_; }
  Real* row(int64_t index) { return values_ + index * columns_; }

  // Calls body(first row, rows) for each block of `rows` rows.
  template <class Body>
  void for_each(int64_t rows, const Body& body) const {
    const int64_t step = kCapacity / columns_;
    for (int64_t first = 0; first < rows; first += step) body(first, std::min(rows - first, step));
  }

  void clear(int64_t rows) {
    rows_ = rows;
    std::fill_n(values_, size(), Real{0});
  }

  // Adds `other` to the rows from `first` on.
  void add(const RowBlock& other, int64_t first = 0) {
    std::transform(other.values_, other.values_ + other.size(), row(first), row(first), std::plus());
  }

  void multiply(const RowBlock& other) {
    std::transform(other.values_, other.values_ + other.size(), values_, values_, std::multiplies());
  }

  void load(const Matrix& from, int64_t rows) {
    rows_ = rows;
    if constexpr (std::is_same_v<Real, double>) {
      copy_rows(from, rows, columns_, {values_, DType::kFloat64, columns_});
    } else if (from.row_stride == columns_) {
      to_floats(from.data, from.dtype, size(), values_);
    } else {
      load_floats(from, rows, columns_, values_, columns_);
    }
  }

  // Fills each row with the one element that `from` has for it.
  void load_repeated(const Matrix& from, int64_t rows) {
    RowBlock column(1);
    column.load(from, rows);
    rows_ = rows;
    for (int64_t index = 0; index < rows; ++index) std::fill_n(row(index), columns_, column.values_[index]);
  }

  void store(const Matrix& to) const {
    if constexpr (std::is_same_v<Real, double>) {
      copy_rows({values_, DType::kFloat64, columns_}, rows_, columns_, to);
    } else if (to.row_stride == columns_) {
      from_floats(values_, size(), to.data, to.dtype);
    } else {
      store_floats(values_, columns_, rows_, columns_, to);
    }
  }

 private:
  alignas(64) Real values_[kCapacity];
  int64_t columns_;
  int64_t rows_ = 0;
};

// The type of a RowBlock's values.
inline DType sum_type(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

}  // namespace serrate::cpu
