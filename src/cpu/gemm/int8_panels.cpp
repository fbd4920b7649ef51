// Cuts an int8 product into strips for the micro-kernel of this architecture.
#include "cpu/gemm/int8_panels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/elementwise/activation.hpp"
#include "cpu/gemm/tile_product.hpp"
#include "cpu/threads/parallel.hpp"

#if defined(__x86_64__) || defined(__aarch64__)
#ifdef __x86_64__
#include "cpu/gemm/int8_vnni.hpp"
#else
#include "cpu/gemm/int8_sdot.hpp"
#endif

namespace serrate::cpu {
namespace {

using namespace int8_kernel;

template <class Finish, int... kIndices>
constexpr auto blocks_by_rows(std::integer_sequence<int, kIndices...> /*unused*/) {
  return std::array{&multiply_rows<kIndices + 1, Finish>...};
}

template <class Finish>
void multiply_strip(const Strip& strip, const Finish& finish) {
  static constexpr auto kBlocks = blocks_by_rows<Finish>(std::make_integer_sequence<int, kBlockRows>());
  for (int64_t row = 0; row < strip.left.count;) {
    const int64_t rows = next_block_rows(strip.left.count - row, kBlockRows);
    kBlocks[rows - 1](strip, row, finish);
    row += rows;
  }
}

constexpr int64_t kPartRows = 48, kPartColumns = 384;
static_assert(kPartColumns % kInt8PanelColumns == 0);

// One thread's part of the output.
void multiply_part(const LinearProblem& problem, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  const auto load = [](const StridedVector& vector, int64_t first, int64_t count, float* to) {
    if (vector) load_floats(Matrix(vector.data, vector.dtype, 0, vector.stride).from(0, first), 1, count, to, 0);
  };
  float row_scales[kPartRows], scales[kPartColumns] = {}, bias[kPartColumns] = {};
  load(problem.row_scale, row, rows, row_scales);
  load(problem.column_scale, column, columns, scales);
  load(problem.bias, column, columns, bias);
  const Int8Rows left{static_cast<const int8_t*>(problem.x.data) + row * problem.x.row_stride, rows,
                      problem.x.row_stride};
  int32_t corrections[kPartRows];
  find_corrections(left, problem.depth, corrections);
  const Matrix out = Matrix(problem.out.data, problem.out_dtype, problem.out.row_stride).from(row, column);
  const auto multiply = [&](int64_t first, const Matrix& to) {
    const auto* panel =
        static_cast<const Step*>(problem.weight.data) + int8_panel_bytes(problem.depth, column + first) / sizeof(Step);
    multiply_strip({left, corrections, panel, problem.depth, columns - first},
                   ScaleTo{to.as<float>(), to.row_stride, row_scales, scales + first, bias + first});
  };
  for (int64_t first = 0; first < columns; first += kInt8PanelColumns) {
    if (out.has_float_rows() && problem.activation == Activation::kNone) {
      multiply(first, out.from(0, first));
      continue;
    }
    alignas(64) float values[kPartRows * kInt8PanelColumns];
    const int64_t count = std::min(columns - first, kInt8PanelColumns);
    multiply(first, {values, count});
    activate(problem.activation, values, rows * count);
    store_floats(values, count, rows, count, out.from(0, first));
  }
}

}  // namespace

bool has_int8_panels() { return is_usable(); }

void add_panel_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride) {
  constexpr int64_t kSliceDepth = 512;  // A panel then fits the first cache.
  constexpr int64_t kSliceRows = 128;
  Step panel[kSliceDepth / kQuad];
  int32_t corrections[kSliceRows];
  for (int64_t row = 0; row < left.count; row += kSliceRows) {
    for (int64_t done = 0; done < depth; done += kSliceDepth) {
      const int64_t slice = std::min(depth - done, kSliceDepth);
      const Int8Rows rows{left.data + row * left.stride + done, std::min(left.count - row, kSliceRows), left.stride};
      find_corrections(rows, slice, corrections);
      for (int64_t column = 0; column < right.count; column += kInt8PanelColumns) {
        pack({right.data + column * right.stride + done, right.count - column, right.stride}, slice, panel);
        multiply_strip({rows, corrections, panel, slice, right.count - column},
                       AddTo{sums + row * stride + column, stride});
      }
    }
  }
}

void pack_int8_panels(Int8Rows weight, int64_t depth, void* to) {
  for (int64_t column = 0; column < weight.count; column += kInt8PanelColumns) {
    pack({weight.data + column * weight.stride, weight.count - column, weight.stride}, depth,
         static_cast<Step*>(to) + int8_panel_bytes(depth, column) / sizeof(Step));
  }
}

void multiply_int8_panels(const Context& context, const LinearProblem& problem) {
  const int64_t down = ceil_div(problem.rows, kPartRows), rows = ceil_div(problem.rows, down);
  // Each thread should get several parts.
  const int64_t wanted = context.processors() == 1 ? 1 : ceil_div<int64_t>(int64_t{3} * context.processors(), down);
  const int64_t columns = std::min(round_up(ceil_div(problem.columns, wanted), kInt8PanelColumns), kPartColumns);
  // A thread's parts mostly share their weights.
  parallel_for(context, down * ceil_div(problem.columns, columns), [&](int64_t part, int) {
    const int64_t row = part % down * rows, column = part / down * columns;
    multiply_part(problem, row, std::min(problem.rows - row, rows), column,
                  std::min(problem.columns - column, columns));
  });
}

}  // namespace serrate::cpu
#else
namespace serrate::cpu {

bool has_int8_panels() { return false; }
void add_panel_products(Int8Rows, Int8Rows, int64_t, uint32_t*, int64_t) { __builtin_trap(); }
void pack_int8_panels(Int8Rows, int64_t, void*) { __builtin_trap(); }
void multiply_int8_panels(const Context&, const LinearProblem&) { __builtin_trap(); }

}  // namespace serrate::cpu
#endif
