// The jagged operations as their definitions read, sharing nothing with the library.
#pragma once

#include "support/array.hpp"

namespace jagged {

using harness::Array;
using harness::Sizes;

inline constexpr int64_t kNoLimit = INT64_MAX;

// How rows are divided. There may be rows before the first segment and after the last.
struct Batch {
  Sizes offsets;
  int64_t rows = 0;
  int64_t max_length = kNoLimit;

  int64_t count() const { return static_cast<int64_t>(offsets.size()) - 1; }
  int64_t first(int64_t segment) const { return offsets[static_cast<size_t>(segment)]; }
  int64_t length(int64_t segment) const { return first(segment + 1) - first(segment); }
  int64_t used(int64_t segment) const { return length(segment) < max_length ? length(segment) : max_length; }
  // Where each segment's square block starts, and the last one ends.
  Sizes block_starts() const;
  Batch cut_to(int64_t limit) const { return {offsets, rows, limit}; }
};

Batch batch_of(const Sizes& lengths, int64_t rows_before = 0, int64_t rows_after = 0);

// kExact is wider than the inputs' type. kPlain sums in order in float32 (float64 for that type), and rounds at the
// end.
enum class Precision { kExact, kPlain };

// Jagged arrays are [rows, width] and padded ones [batch, positions, width]. A mask, bias, indices or starts may be
// absent.
namespace reference {

Array jagged_jagged(const Array& x, const Array& y, const Batch& batch, Precision precision);
Array jagged_dense(const Array& x, const Array& y, const Array& bias, const Batch& batch, Precision precision);
Array pairwise(const Array& x, const Array& y, int64_t elements, const Batch& batch, Precision precision);
Array square_jagged(const Array& blocks, const Array& y, bool transpose, const Batch& batch, Precision precision);

Array softmax(const Array& values, const Batch& batch, Precision precision);
Array softmax_backward(const Array& grad_out, const Array& out, const Batch& batch, Precision precision);
Array reduce(const Array& values, int32_t reduction, const Batch& batch, Precision precision);
Array reduce_backward(const Array& grad_out, const Array& values, int32_t reduction, const Batch& batch,
                      Precision precision);

Array to_padded(const Array& values, const Array& mask, int64_t positions, double padding, const Batch& batch);
Array to_jagged(const Array& padded, const Array& mask, const Batch& batch);
Array elementwise(const Array& x, const Array& y, int32_t operation, const Sizes& out_shape, const Batch& batch);

// y with a row for each row of x, from a SERRATE_BROADCAST_ form.
Array expanded(const Array& y, int32_t broadcast, int64_t width, const Batch& batch);

// For each entry of a selection, the rows that it takes.
std::vector<Sizes> selected_rows(const Array& indices, const Array& starts, const Batch& batch);
Array select(const Array& values, const std::vector<Sizes>& rows, int64_t capacity);
Array select_backward(const Array& grad_out, const std::vector<Sizes>& rows, int64_t value_rows, Precision precision);

}  // namespace reference
}  // namespace jagged
