#include "jagged/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "serrate/jagged.h"
#include "support/parallel.hpp"

namespace jagged {

using harness::filled;

Sizes Batch::block_starts() const {
  Sizes starts{0};
  for (int64_t b = 0; b < count(); ++b) starts.push_back(starts.back() + length(b) * length(b));
  return starts;
}

Batch batch_of(const Sizes& lengths, int64_t rows_before, int64_t rows_after) {
  const Sizes offsets = harness::offsets_of(lengths, rows_before);
  return {offsets, offsets.back() + rows_after};
}

namespace reference {
namespace {

// Calls fill(out, Real{}) with the type that sums are made in.
template <class Fill>
Array computed(int32_t dtype, const Sizes& shape, Precision precision, Fill fill) {
  Array out = filled(harness::kFloat64, shape);
  const bool is_exact = precision == Precision::kExact;
  if (dtype == harness::kFloat64 && is_exact) {
    fill(out, 0.0L);
  } else if (dtype == harness::kFloat64 || is_exact) {
    fill(out, 0.0);
  } else {
    fill(out, 0.0F);
  }
  return is_exact ? out : harness::converted(out, dtype);
}

struct Matrix {
  const double* data;
  int64_t row_stride;
  int64_t column_stride;
};

Matrix rows_from(const Array& array, int64_t row) {
  return {array.values.data() + row * array.shape.back(), array.shape.back(), 1};
}

Matrix transposed(Matrix matrix) { return {matrix.data, matrix.column_stride, matrix.row_stride}; }

struct Extents {
  int64_t m, n, k;
};

// out = a b + bias, with `out_stride` between the rows of out.
template <class Real>
void multiply(Matrix a, Matrix b, Extents size, double* out, int64_t out_stride, const double* bias = nullptr) {
  harness::in_parallel(size.m, size.m * size.n * size.k > 1000000, [&](int64_t i) {
    std::vector<Real> sums(static_cast<size_t>(size.n));
    Real* const sum = sums.data();
    for (int64_t l = 0; l < size.k; ++l) {
      const auto left = static_cast<Real>(a.data[i * a.row_stride + l * a.column_stride]);
      for (int64_t j = 0; j < size.n; ++j)
        sum[j] += left * static_cast<Real>(b.data[l * b.row_stride + j * b.column_stride]);
    }
    for (int64_t j = 0; j < size.n; ++j) {
      out[i * out_stride + j] = static_cast<double>(sum[j] + static_cast<Real>(bias != nullptr ? bias[j] : 0));
    }
  });
}

// Calls visit(the segment's summary element, the elements of one of its columns).
template <class Visit>
void for_each_column(const Batch& batch, int64_t width, Visit visit) {
  Sizes column;
  for (int64_t b = 0; b < batch.count(); ++b) {
    for (int64_t c = 0; c < width; ++c) {
      column.clear();
      for (int64_t l = 0; l < batch.used(b); ++l) column.push_back((batch.first(b) + l) * width + c);
      if (!column.empty()) visit(b * width + c, column);
    }
  }
}

double greatest(const Array& values, const Sizes& column) {
  double result = -harness::kInfinity;
  for (const int64_t i : column) result = std::isnan(result) || result > values[i] ? result : values[i];
  return result;
}

// Calls visit(row of the jagged array, row of the padded one) for each row that finds a position.
template <class Visit>
void for_each_placed_row(const Batch& batch, const Array& mask, int64_t positions, Visit visit) {
  for (int64_t b = 0; b < batch.count(); ++b) {
    for (int64_t position = 0, l = 0; position < positions && l < batch.length(b); ++position) {
      if (!mask || mask[b * positions + position] != 0) visit(batch.first(b) + l++, b * positions + position);
    }
  }
}

void copy_row(const Array& from, int64_t from_row, Array& to, int64_t to_row) {
  const int64_t width = from.shape.back();
  std::copy_n(from.values.begin() + from_row * width, width, to.values.begin() + to_row * width);
}

}  // namespace

Array jagged_jagged(const Array& x, const Array& y, const Batch& batch, Precision precision) {
  const int64_t m = x.shape[1];
  const int64_t n = y.shape[1];
  return computed(x.dtype, {batch.count(), m, n}, precision, [&]<class Real>(Array& out, Real) {
    for (int64_t b = 0; b < batch.count(); ++b) {
      multiply<Real>(transposed(rows_from(x, batch.first(b))), rows_from(y, batch.first(b)), {m, n, batch.used(b)},
                     out.values.data() + b * m * n, n);
    }
  });
}

Array jagged_dense(const Array& x, const Array& y, const Array& bias, const Batch& batch, Precision precision) {
  const int64_t k = y.shape[1];
  const int64_t n = y.shape[2];
  return computed(x.dtype, {batch.rows, n}, precision, [&]<class Real>(Array& out, Real) {
    for (int64_t b = 0; b < batch.count(); ++b) {
      multiply<Real>(rows_from(x, batch.first(b)), rows_from(y, b * k), {batch.used(b), n, k},
                     out.values.data() + batch.first(b) * n, n,
                     bias ? rows_from(bias, bias.shape.size() == 2 ? b : 0).data : nullptr);
    }
  });
}

Array pairwise(const Array& x, const Array& y, int64_t elements, const Batch& batch, Precision precision) {
  const Sizes starts = batch.block_starts();
  return computed(x.dtype, {elements}, precision, [&]<class Real>(Array& out, Real) {
    for (int64_t b = 0; b < batch.count(); ++b) {
      multiply<Real>(rows_from(x, batch.first(b)), transposed(rows_from(y, batch.first(b))),
                     {batch.used(b), batch.used(b), x.shape[1]}, out.values.data() + starts.data()[b], batch.length(b));
    }
  });
}

Array square_jagged(const Array& blocks, const Array& y, bool transpose, const Batch& batch, Precision precision) {
  const Sizes starts = batch.block_starts();
  const int64_t n = y.shape[1];
  return computed(y.dtype, y.shape, precision, [&]<class Real>(Array& out, Real) {
    for (int64_t b = 0; b < batch.count(); ++b) {
      const Matrix block{blocks.values.data() + starts.data()[b], batch.length(b), 1};
      multiply<Real>(transpose ? transposed(block) : block, rows_from(y, batch.first(b)),
                     {batch.used(b), n, batch.used(b)}, out.values.data() + batch.first(b) * n, n);
    }
  });
}

Array softmax(const Array& values, const Batch& batch, Precision precision) {
  return computed(values.dtype, values.shape, precision, [&]<class Real>(Array& out, Real) {
    for_each_column(batch, values.shape[1], [&](int64_t, const Sizes& column) {
      const auto shift = static_cast<Real>(greatest(values, column));
      if (shift == -harness::kInfinity) return;
      Real sum = 0;
      for (const int64_t i : column) sum += std::exp(static_cast<Real>(values[i]) - shift);
      for (const int64_t i : column) out[i] = static_cast<double>(std::exp(static_cast<Real>(values[i]) - shift) / sum);
    });
  });
}

Array softmax_backward(const Array& grad_out, const Array& out, const Batch& batch, Precision precision) {
  return computed(out.dtype, out.shape, precision, [&]<class Real>(Array& grad, Real) {
    for_each_column(batch, out.shape[1], [&](int64_t, const Sizes& column) {
      Real sum = 0;
      for (const int64_t i : column) sum += static_cast<Real>(grad_out[i]) * static_cast<Real>(out[i]);
      for (const int64_t i : column) {
        grad[i] = static_cast<double>(static_cast<Real>(out[i]) * (static_cast<Real>(grad_out[i]) - sum));
      }
    });
  });
}

Array reduce(const Array& values, int32_t reduction, const Batch& batch, Precision precision) {
  return computed(values.dtype, {batch.count(), values.shape[1]}, precision, [&]<class Real>(Array& out, Real) {
    for_each_column(batch, values.shape[1], [&](int64_t summary, const Sizes& column) {
      Real sum = 0;
      for (const int64_t i : column) sum += static_cast<Real>(values[i]);
      if (reduction == SERRATE_REDUCE_MEAN) sum /= static_cast<Real>(column.size());
      out[summary] = reduction == SERRATE_REDUCE_MAX ? greatest(values, column) : static_cast<double>(sum);
    });
  });
}

Array reduce_backward(const Array& grad_out, const Array& values, int32_t reduction, const Batch& batch,
                      Precision precision) {
  return computed(values.dtype, values.shape, precision, [&]<class Real>(Array& grad, Real) {
    for_each_column(batch, values.shape[1], [&](int64_t summary, Sizes column) {
      if (reduction == SERRATE_REDUCE_MAX) {
        const double most = greatest(values, column);
        std::erase_if(column, [&](int64_t i) { return values[i] != most && !std::isnan(values[i]); });
      }
      const auto sharers = static_cast<Real>(reduction == SERRATE_REDUCE_SUM ? 1 : column.size());
      for (const int64_t i : column) grad[i] = static_cast<double>(static_cast<Real>(grad_out[summary]) / sharers);
    });
  });
}

Array to_padded(const Array& values, const Array& mask, int64_t positions, double padding, const Batch& batch) {
  Array out =
      filled(values.dtype, {batch.count(), positions, values.shape[1]}, harness::round_to(values.dtype, padding));
  for_each_placed_row(batch, mask, positions, [&](int64_t row, int64_t place) { copy_row(values, row, out, place); });
  return out;
}

Array to_jagged(const Array& padded, const Array& mask, const Batch& batch) {
  Array out = filled(padded.dtype, {batch.rows, padded.shape[2]});
  for_each_placed_row(batch, mask, padded.shape[1],
                      [&](int64_t row, int64_t place) { copy_row(padded, place, out, row); });
  return out;
}

Array elementwise(const Array& x, const Array& y, int32_t operation, const Sizes& out_shape, const Batch& batch) {
  Array out = filled(x.dtype, out_shape);
  const int64_t width = x.shape[1];
  for (int64_t b = 0; b < batch.count(); ++b) {
    const auto extent = [&](const Array& array) { return array.shape.size() == 3 ? array.shape[1] : batch.length(b); };
    const auto start = [&](const Array& array) {
      return (array.shape.size() == 3 ? b * array.shape[1] : batch.first(b)) * width;
    };
    for (int64_t i = 0; i < extent(out) * width; ++i) {
      const auto element = [&](const Array& array) {
        return i < extent(array) * width ? std::optional(array[start(array) + i]) : std::nullopt;
      };
      const std::optional<double> left = element(x);
      const std::optional<double> right = element(y);
      const bool adds = operation == SERRATE_ELEMENTWISE_ADD;
      double& result = out[start(out) + i];
      if (left && right) {
        result = adds ? *left + *right : *left * *right;
      } else if (adds) {
        result = left.value_or(right.value_or(0));
      }
    }
  }
  return harness::converted(out, x.dtype);
}

Array expanded(const Array& y, int32_t broadcast, int64_t width, const Batch& batch) {
  if (broadcast == SERRATE_BROADCAST_NONE) return y;
  Array rows = filled(y.dtype, {batch.rows, width});
  for (int64_t b = 0; b < batch.count(); ++b) {
    for (int64_t i = batch.first(b) * width; i < batch.first(b + 1) * width; ++i) {
      rows[i] = y[broadcast == SERRATE_BROADCAST_PER_ROW ? i / width : b * width + i % width];
    }
  }
  return rows;
}

std::vector<Sizes> selected_rows(const Array& indices, const Array& starts, const Batch& batch) {
  std::vector<Sizes> entries;
  for (int64_t j = 0; j < (indices ? indices.size() : batch.count()); ++j) {
    const int64_t b = indices ? static_cast<int64_t>(indices[j]) : j;
    const int64_t start = starts ? static_cast<int64_t>(starts[j]) : 0;
    Sizes& rows = entries.emplace_back(static_cast<size_t>(std::min(batch.length(b) - start, batch.max_length)));
    std::iota(rows.begin(), rows.end(), batch.first(b) + start);
  }
  return entries;
}

Array select(const Array& values, const std::vector<Sizes>& rows, int64_t capacity) {
  Array out = filled(values.dtype, {capacity, values.shape[1]});
  int64_t written = 0;
  for (const Sizes& entry : rows) {
    for (const int64_t row : entry) copy_row(values, row, out, written++);
  }
  return out;
}

Array select_backward(const Array& grad_out, const std::vector<Sizes>& rows, int64_t value_rows, Precision precision) {
  const int64_t width = grad_out.shape[1];
  return computed(grad_out.dtype, {value_rows, width}, precision, [&]<class Real>(Array& grad, Real) {
    int64_t read = 0;
    for (const Sizes& entry : rows) {
      for (const int64_t row : entry) {
        for (int64_t i = row * width; i < (row + 1) * width; ++i) {
          grad[i] = static_cast<double>(static_cast<Real>(grad[i]) + static_cast<Real>(grad_out[read++]));
        }
      }
    }
  });
}

}  // namespace reference
}  // namespace jagged
