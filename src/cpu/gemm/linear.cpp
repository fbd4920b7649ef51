#include "cpu/gemm/linear.hpp"

#include <cstring>
#include <utility>

#include "core/fork.hpp"
#include "cpu/device.hpp"
#include "cpu/elementwise/activation.hpp"
#include "cpu/gemm/dot_products.hpp"
#include "cpu/gemm/int8_panels.hpp"
#include "cpu/gemm/int8_steps.hpp"
#include "cpu/gemm/matmul.hpp"

namespace serrate::cpu {
namespace {

// What does not go to the tile product is cut into blocks of the output, and in int8 into slices of the depth.
constexpr int64_t kBlockRows = 128;
constexpr int64_t kBlockColumns = 64;
constexpr int64_t kSliceDepth = 4096;

struct Block {
  int64_t row, rows, column, columns;
};

Matrix as_row(const StridedVector& vector) { return {vector.data, vector.dtype, 0, vector.stride}; }

bool needs_packing(const LinearProblem& problem, const InputMatrix& operand) {
  return problem.depth > 1 && operand.column_stride != 1;
}

// `count` rows of a slice: in place if they can be, else copied to `scratch`, which moves on.
Int8Rows read_rows(const InputMatrix& operand, int64_t row, int64_t count, int64_t first, int64_t depth,
                   int8_t*& scratch) {
  const int8_t* from =
      static_cast<const int8_t*>(operand.data) + row * operand.row_stride + first * operand.column_stride;
  if (depth == 1 || operand.column_stride == 1) return {from, count, operand.row_stride};
  // A few source lines at a time, so that they stay in the cache whatever their distance.
  constexpr int64_t kRun = 8;
  for (int64_t start = 0; start < depth; start += kRun) {
    const int64_t end = std::min(start + kRun, depth);
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t k = start; k < end; ++k)
        scratch[i * depth + k] = from[i * operand.row_stride + k * operand.column_stride];
    }
  }
  scratch += count * depth;
  return {scratch - count * depth, count, depth};
}

// Applies the scales, bias and activation to a block's sums, whose rows are kBlockColumns apart.
template <class Sum>
void write_finished(const LinearProblem& problem, const Block& block, const Sum* sums) {
  float scales[kBlockColumns];
  float bias[kBlockColumns] = {};
  std::ranges::fill(scales, 1.0F);
  if (problem.column_scale)
    load_floats(as_row(problem.column_scale).from(0, block.column), 1, block.columns, scales, 0);
  if (problem.bias) load_floats(as_row(problem.bias).from(0, block.column), 1, block.columns, bias, 0);
  const Matrix out = Matrix(problem.out.data, problem.out_dtype, problem.out.row_stride).from(block.row, block.column);
  for (int64_t i = 0; i < block.rows; ++i, sums += kBlockColumns) {
    const float row_scale = problem.row_scale ? *as_row(problem.row_scale).from(0, block.row + i).as<float>() : 1;
    float values[kBlockColumns];
    if constexpr (std::is_same_v<Sum, float>) {
      for (int64_t j = 0; j < kBlockColumns; ++j) values[j] = sums[j] * row_scale * scales[j] + bias[j];
    } else {
      scale_sums(sums, kBlockColumns, row_scale, scales, bias, values);
    }
    activate(problem.activation, values, block.columns);
    store_floats(values, 0, 1, block.columns, out.from(i));
  }
}

bool has_few_rows(const LinearProblem& problem) {
  return problem.rows <= kFewRows && problem.x.column_stride == 1 && problem.weight.column_stride == 1;
}

void multiply_few_floats(const LinearProblem& problem, const Block& block) {
  float sums[kFewRows * kBlockColumns] = {};
  multiply_few_rows({problem.x.data, problem.dtype, problem.x.row_stride}, problem.rows,
                    Matrix(problem.weight.data, problem.dtype, problem.weight.row_stride).from(block.column),
                    block.columns, problem.depth, sums, kBlockColumns);
  write_finished(problem, block, sums);
}

void multiply_float8(const LinearProblem& problem, const Block& block, float* scratch) {
  float sums[kBlockRows * kBlockColumns] = {};
  const InputMatrix &x = problem.x, &weight = problem.weight;
  matmul({.rows = block.rows,
          .columns = block.columns,
          .depth = problem.depth,
          .left = Matrix(x.data, problem.dtype, x.row_stride, x.column_stride).from(block.row),
          .right = Matrix(weight.data, problem.dtype, weight.column_stride, weight.row_stride).from(0, block.column),
          .out = {sums, kBlockColumns}},
         scratch);
  write_finished(problem, block, sums);
}

// Adds the products of the slice that starts at `first`.
void add_slice(const LinearProblem& problem, const Block& block, int64_t first, int8_t* scratch, uint32_t* sums) {
  const int64_t depth = std::min(problem.depth - first, kSliceDepth);
  const Int8Rows left = read_rows(problem.x, block.row, block.rows, first, depth, scratch);
  const Int8Rows right = read_rows(problem.weight, block.column, block.columns, first, depth, scratch);
  add_int8_products(left, right, depth, sums, kBlockColumns);
}

void multiply_int8(const LinearProblem& problem, const Block& block, int8_t* scratch) {
  uint32_t sums[kBlockRows * kBlockColumns];
  std::fill_n(sums, block.rows * kBlockColumns, 0);
  for (int64_t first = 0; first < problem.depth; first += kSliceDepth) add_slice(problem, block, first, scratch, sums);
  if (!problem.is_exact()) return write_finished(problem, block, reinterpret_cast<const int32_t*>(sums));
  for (int64_t i = 0; i < block.rows; ++i) {
    std::memcpy(static_cast<int32_t*>(problem.out.data) + (block.row + i) * problem.out.row_stride + block.column,
                sums + i * kBlockColumns, block.columns * sizeof(int32_t));
  }
}

// Returns the fault of the first sum that does not fit, if there is one.
Fault multiply_checked(const LinearProblem& problem, const Block& block, int8_t* scratch, int64_t* totals) {
  const int64_t count = block.rows * kBlockColumns;
  std::fill_n(totals, count, 0);
  for (int64_t first = 0; first < problem.depth; first += kSliceDepth) {
    uint32_t sums[kBlockRows * kBlockColumns];
    std::fill_n(sums, count, 0);
    add_slice(problem, block, first, scratch, sums);
    for (int64_t i = 0; i < count; ++i) totals[i] += static_cast<int32_t>(sums[i]);
  }
  for (int64_t i = 0; i < block.rows; ++i, totals += kBlockColumns) {
    int32_t* out = static_cast<int32_t*>(problem.out.data) + (block.row + i) * problem.out.row_stride + block.column;
    for (int64_t j = 0; j < block.columns; ++j) {
      if (!std::in_range<int32_t>(totals[j])) return {kSumTooLarge, 0, block.column + j, totals[j]};
      out[j] = static_cast<int32_t>(totals[j]);
    }
  }
  return {};
}

template <class Body>
void for_each_block(const Context& context, const LinearProblem& problem, const Body& body) {
  const int64_t across = ceil_div(problem.columns, kBlockColumns);
  parallel_for(context, ceil_div(problem.rows, kBlockRows) * across, [&](int64_t index, int thread) {
    const int64_t row = index / across * kBlockRows;
    const int64_t column = index % across * kBlockColumns;
    body(
        Block{row, std::min(problem.rows - row, kBlockRows), column, std::min(problem.columns - column, kBlockColumns)},
        thread);
  });
}

// Reports the fault of the first block that has one, whichever thread finds it.
void multiply_or_report(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan) {
  Mutex mutex;
  Fault first_fault;
  std::pair<int64_t, int64_t> first_place;
  for_each_block(launch.context, problem, [&](const Block& block, int thread) {
    const Fault fault = multiply_checked(problem, block, plan.packed[thread], plan.totals[thread]);
    if (!fault) return;
    const std::pair place(block.row, block.column);
    const std::lock_guard lock(mutex);
    if (first_fault && first_place < place) return;
    first_fault = fault;
    first_place = place;
  });
  if (first_fault) report_fault(launch, first_fault);
}

}  // namespace

LinearPlan plan_linear(const Context& context, const LinearProblem& problem, Arena& arena) {
  if (!problem.is_int8()) return {plan_matmul(context, problem.rows, problem.columns, problem.depth, arena), {}, {}};
  const int64_t packed_rows = (needs_packing(problem, problem.x) ? std::min(problem.rows, kBlockRows) : 0) +
                              (needs_packing(problem, problem.weight) ? std::min(problem.columns, kBlockColumns) : 0);
  return {{},
          {context, packed_rows * std::min(problem.depth, kSliceDepth), arena},
          {context, problem.may_overflow() ? kBlockRows * kBlockColumns : 0, arena}};
}

void linear(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan) {
  if (problem.may_overflow()) return multiply_or_report(launch, problem, plan);
  const bool in_panels = problem.weight_layout == WeightLayout::kPanels;
  if (problem.is_int8() && in_panels) return multiply_int8_panels(launch.context, problem);
  if (problem.is_int8()) {
    return for_each_block(launch.context, problem,
                          [&](const Block& block, int thread) { multiply_int8(problem, block, plan.packed[thread]); });
  }
  if (problem.dtype == DType::kFloat8) {
    return for_each_block(launch.context, problem, [&](const Block& block, int thread) {
      multiply_float8(problem, block, plan.floats[thread]);
    });
  }
  if (!in_panels && has_few_rows(problem)) {
    return for_each_block(launch.context, problem,
                          [&](const Block& block, int) { multiply_few_floats(problem, block); });
  }
  const InputMatrix& weight = problem.weight;
  matmul(launch.context,
         {.rows = problem.rows,
          .columns = problem.columns,
          .depth = problem.depth,
          .left = {problem.x.data, problem.dtype, problem.x.row_stride, problem.x.column_stride},
          .right = in_panels ? Matrix(weight.data, DType::kFloat32, 0)
                             : Matrix(weight.data, problem.dtype, weight.column_stride, weight.row_stride),
          .out = {problem.out.data, problem.out_dtype, problem.out.row_stride},
          .bias = as_row(problem.bias),
          .activation = problem.activation,
          .right_in_panels = in_panels},
         plan.floats);
}

}  // namespace serrate::cpu
