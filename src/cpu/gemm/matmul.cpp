// Blocks  The output is cut into blocks, and the depth into slices. A slice of the right-hand side is packed once for
//         a block and stays in the L2 cache, while strips of the left-hand side pass by it.
// Sums    Each run of kSliceDepth is summed from zero and then added to those before it, which keeps long sums
//         accurate. A slice is one run, or several where that needs no scratch.
#include "cpu/gemm/matmul.hpp"

#include <algorithm>

#include "cpu/elementwise/activation.hpp"
#include "cpu/gemm/tile_product.hpp"
#include "cpu/simd/instruction_set.hpp"

namespace serrate::cpu {
namespace {

constexpr int64_t kBlockColumns = 4 * kPanelColumns;
constexpr int64_t kSliceDepth = 256;
constexpr int64_t kDeepSlice = 3 * kSliceDepth;
constexpr int64_t kStripRows = 48;
constexpr int64_t kFewRows = 6;

// Where the parts of one thread's scratch start, in floats. No part shrinks when a size grows.
struct ScratchLayout {
  ScratchLayout(int64_t rows, int64_t columns, int64_t depth)
      : width(round_up(std::min(columns, kBlockColumns), kMaxLanes)),
        slice(round_up(std::min(depth, kSliceDepth), kMaxLanes)),
        right(width),
        left(right + slice * width),
        sums(left + std::min(rows, kStripRows) * slice),
        end(sums + std::min(rows, depth > kSliceDepth ? kMatmulBlockRows : kStripRows) * width) {}

  int64_t width;
  int64_t slice;
  int64_t bias = 0;
  int64_t right;
  int64_t left;
  int64_t sums;
  int64_t end;
};

// A strip of the left-hand side as floats: in place if it can be, else copied along its contiguous axis.
Matrix read_strip(const Matrix& left, int64_t rows, int64_t depth, float* scratch) {
  // Columns that lie far apart fall into few cache sets, and each has a page of its own.
  if (left.dtype == DType::kFloat32 && left.column_stride <= kSliceDepth) return left;
  if (left.row_stride == 1) {
    load_floats(left.transposed(), depth, rows, scratch, rows);
    return Matrix(scratch, rows).transposed();
  }
  load_floats(left, rows, depth, scratch, depth);
  return {scratch, depth};
}

// One block of the output, on one thread.
class Block {
 public:
  Block(const Matmul& product, float* scratch)
      : product_(product), layout_(product.rows, product.columns, product.depth), scratch_(scratch) {}

  void run() const {
    if (product_.bias) load_floats(product_.bias, 1, product_.columns, scratch_ + layout_.bias, 0);
    const int64_t slices = std::max<int64_t>(ceil_div(product_.depth, slice_), 1);
    for (int64_t slice = 0; slice < slices; ++slice) {
      const int64_t first = slice * slice_;
      const int64_t depth = std::min(product_.depth - first, slice_);
      for (int64_t column = 0; column < product_.columns && !product_.right_in_panels; column += panel_) {
        const Matrix panel = panel_at(first, column);
        pack_floats(product_.right.from(first, column), depth, columns_at(column), panel.as<float>(), panel.row_stride);
      }
      for (int64_t row = 0; row < product_.rows; row += kStripRows) multiply_strip(row, first, depth);
    }
  }

 private:
  int64_t columns_at(int64_t column) const { return std::min(product_.columns - column, panel_); }

  Matrix panel_at(int64_t first, int64_t column) const {
    if (product_.right_in_panels) {
      return Matrix(product_.right.as<float>() + column * product_.depth, panel_).from(first);
    }
    return {scratch_ + layout_.right + column * layout_.slice, round_up(columns_at(column), kMaxLanes)};
  }

  // A model's weights come from memory when the first strip reads them, so each panel is fetched during the one before.
  const float* next_panel(int64_t row, int64_t first, int64_t column) const {
    if (!product_.right_in_panels) return nullptr;
    if (column + panel_ < product_.columns) return row == 0 ? panel_at(first, column + panel_).as<float>() : nullptr;
    const bool ends_slice = row + kStripRows >= product_.rows;
    return ends_slice && first + slice_ < product_.depth ? panel_at(first + slice_, 0).as<float>() : nullptr;
  }

  // An output of floats holds its own partial sums.
  Matrix sums_at(int64_t row) const {
    if (product_.out.has_float_rows()) return product_.out.from(row);
    return Matrix(scratch_ + layout_.sums, layout_.width).from(product_.depth > kSliceDepth ? row : 0);
  }

  void multiply_strip(int64_t row, int64_t first, int64_t depth) const {
    const int64_t rows = std::min(product_.rows - row, kStripRows);
    const bool is_last = first + depth == product_.depth;
    const Matrix left = read_strip(product_.left.from(row, first), rows, depth, scratch_ + layout_.left);
    const Matrix sums = sums_at(row);
    for (int64_t column = 0; column < product_.columns; column += panel_) {
      multiply_tile({.rows = rows,
                     .columns = columns_at(column),
                     .depth = depth,
                     .left = left,
                     .right = panel_at(first, column),
                     .out = sums.from(0, column),
                     .carried = first > 0 ? sums.from(0, column) : Matrix(),
                     .bias = is_last && product_.bias ? scratch_ + layout_.bias + column : nullptr,
                     .run_depth = kSliceDepth,
                     .next_right = next_panel(row, first, column)});
    }
    if (!is_last) return;
    if (product_.activation != Activation::kNone) {
      for (int64_t i = 0; i < rows; ++i) activate(product_.activation, sums.from(i).as<float>(), product_.columns);
    }
    if (!product_.out.has_float_rows()) {
      store_floats(sums.as<float>(), sums.row_stride, rows, product_.columns, product_.out.from(row));
    }
  }

  Matmul product_;
  ScratchLayout layout_;
  float* scratch_;
  int64_t panel_ = pass_columns();  // No wider, or a pass would use only a part of the L1 cache's sets.
  // Deep slices visit the output less often. Narrow panels do without, since a shallow one fits the L1 cache.
  int64_t slice_ =
      product_.right_in_panels && product_.left.has_float_rows() && panel_ == kPanelColumns ? kDeepSlice : kSliceDepth;
};

void multiply_doubles(const Matmul& product) {
  const auto at = [](const Matrix& matrix, int64_t row, int64_t column) -> double& {
    return matrix.as<double>()[row * matrix.row_stride + column * matrix.column_stride];
  };
  for (int64_t row = 0; row < product.rows; ++row) {
    for (int64_t column = 0; column < product.columns; ++column) {
      double sum = 0;
      for (int64_t i = 0; i < product.depth; ++i) sum += at(product.left, row, i) * at(product.right, i, column);
      at(product.out, row, column) = product.bias ? sum + at(product.bias, 0, column) : sum;
    }
  }
}

}  // namespace

Matmul Matmul::part(int64_t row, int64_t most_rows, int64_t column, int64_t most_columns) const {
  return {.rows = std::min(most_rows, rows - row),
          .columns = std::min(most_columns, columns - column),
          .depth = depth,
          .left = left.from(row),
          .right = right_in_panels ? right.shifted(column * depth) : right.from(0, column),
          .out = out.from(row, column),
          .bias = bias.from(0, column),
          .activation = activation,
          .right_in_panels = right_in_panels};
}

int64_t panel_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, kPanelColumns); }

void pack_panels(const Context& context, const Matrix& right, int64_t depth, int64_t columns, float* to, int64_t first,
                 int64_t end) {
  const int64_t width = pass_columns();
  parallel_for(context, ceil_div(columns, width), [&](int64_t panel, int) {
    const int64_t column = panel * width;
    pack_floats(right.from(first, column), end - first, std::min(columns - column, width),
                to + column * depth + first * width, width);
  });
}

PerThread<float> plan_matmul(const Context& context, int64_t rows, int64_t columns, int64_t depth, Arena& arena) {
  return {context, ScratchLayout(rows, columns, depth).end, arena};
}

void matmul(const Matmul& product, float* scratch) {
  if (product.out.dtype == DType::kFloat64) return multiply_doubles(product);
  // With so few rows all the time goes into reading the right-hand side. If that is stored by columns, narrow blocks
  // read each column from end to end.
  const int64_t columns = product.rows <= kFewRows && product.right.row_stride == 1 ? kMaxLanes : kBlockColumns;
  for (int64_t row = 0; row < product.rows; row += kMatmulBlockRows) {
    for (int64_t column = 0; column < product.columns; column += columns) {
      Block(product.part(row, kMatmulBlockRows, column, columns), scratch).run();
    }
  }
}

void matmul(const Context& context, const Matmul& product, const PerThread<float>& scratch) {
  if (product.rows == 0 || product.columns == 0) return;
  // Each thread should get several parts. Narrow ones read the left-hand side again, and short ones pack the same
  // panels again, which costs more unless they come packed.
  const int64_t wanted = context.processors() == 1 ? 1 : int64_t{4} * context.processors();
  int64_t columns = kBlockColumns;
  int64_t rows = ceil_div(product.rows, ceil_div(product.rows, kMatmulBlockRows));
  const auto parts = [&] { return ceil_div(product.rows, rows) * ceil_div(product.columns, columns); };
  while (parts() < wanted && product.right_in_panels && rows > 4 * kStripRows) rows = ceil_div<int64_t>(rows, 2);
  while (parts() < wanted && columns > kPanelColumns) columns /= 2;
  while (parts() < wanted && rows > 2 * kStripRows) rows = ceil_div<int64_t>(rows, 2);
  const int64_t across = ceil_div(product.columns, columns);
  parallel_for(context, parts(), [&](int64_t part, int thread) {
    matmul(product.part(part / across * rows, rows, part % across * columns, columns), scratch[thread]);
  });
}

}  // namespace serrate::cpu
