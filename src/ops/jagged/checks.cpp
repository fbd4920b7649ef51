#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>
#include <utility>

#include "core/layout_error.hpp"
#include "ops/jagged/jagged.hpp"
#include "ops/jagged/shapes.hpp"

namespace serrate {
namespace {

DType float_type(const Tensor& tensor) {
  return tensor.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat64}).dtype();
}

template <class Args>
int64_t batch_in(const Args& args) {
  return batch_of(shape_only(args.offsets, "offsets"));
}

Rows matrix_rows(const Tensor& tensor, DType dtype, int64_t rows, int64_t width, const char* meaning) {
  return jagged_rows(tensor.require_dtype({dtype}).require_shape({rows, width}, meaning));
}

// A batch of matrices as it lies in memory, and whether that is its transpose.
std::pair<Rows, bool> stored_matrices(const Tensor& tensor) {
  if (tensor.elements() == 0 || tensor.size(2) == 1 || tensor.stride(2) == 1) return {padded_rows(tensor), false};
  require_layout(tensor.size(1) == 1 || tensor.stride(1) == 1, tensor.name(),
                 "has strides {} and {} on its last two axes; one of them must be contiguous", tensor.stride(1),
                 tensor.stride(2));
  return {{tensor.data(), tensor.stride(2), tensor.stride(0), tensor.size(2), true}, true};
}

Mask check_mask(const Tensor& mask) {
  mask.require_dtype({DType::kBool, DType::kInt8, DType::kUInt8, DType::kInt32, DType::kInt64});
  mask.require_rank(2, 2, "[batch, positions]");
  return {mask.data(), mask.stride(0), mask.stride(1), mask.size(1), size_of(mask.dtype())};
}

Mask optional_mask(const Tensor& mask, const Tensor& padded) {
  return mask ? check_mask(mask.require_shape({padded.size(0), padded.size(1)}, "[batch, positions]")) : Mask{};
}

Blocks check_blocks(const Tensor& blocks, DType dtype) {
  blocks.require_dtype({dtype}).require_rank(1, 1, "a vector of square blocks").require_contiguous_rows();
  return {blocks.data(), blocks.size(0)};
}

// A float type of one or two bytes, and the bits of its special values.
struct NarrowFloat {
  int exponent_bits, mantissa_bits;
  uint64_t too_large, nan;
};

// Rounds once, with ties to even.
uint64_t narrow_float_bits(double value, const NarrowFloat& type) {
  if (std::isnan(value)) return type.nan;
  const uint64_t sign = std::signbit(value) ? uint64_t{1} << (type.exponent_bits + type.mantissa_bits) : 0;
  if (std::isinf(value)) return sign | type.too_large;
  const int bias = (1 << (type.exponent_bits - 1)) - 1;
  const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
  const auto digits = static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), type.mantissa_bits - exponent)));
  return sign | std::min((static_cast<uint64_t>(exponent + bias - 1) << type.mantissa_bits) + digits, type.too_large);
}

uint64_t padding_bits(double value, DType dtype) {
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(value);
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::kFloat16) return narrow_float_bits(value, {5, 10, 0x7C00, 0x7E00});
  if (dtype == DType::kBFloat16) return narrow_float_bits(value, {8, 7, 0x7F80, 0x7FC0});
  if (dtype == DType::kFloat8) return narrow_float_bits(value, {4, 3, 0x7E, 0x7F});  // It has no infinity.
  const int bits = 8 * size_of(dtype);
  const bool is_signed = dtype != DType::kBool && dtype != DType::kUInt8;
  const double end = dtype == DType::kBool ? 2 : std::ldexp(1.0, is_signed ? bits - 1 : bits);
  require(value >= (is_signed ? -end : 0) && value < end && value == std::trunc(value),
          "padding_value is {}, which {} cannot hold", value, name_of(dtype));
  return static_cast<uint64_t>(static_cast<int64_t>(value)) & (~uint64_t{0} >> (64 - bits));
}

ColumnOperation reduction_of(int32_t reduction, ColumnOperation sum, ColumnOperation mean, ColumnOperation max) {
  require(reduction >= SERRATE_REDUCE_SUM && reduction <= SERRATE_REDUCE_MAX,
          "reduction is {}; it must be SERRATE_REDUCE_SUM, SERRATE_REDUCE_MEAN or SERRATE_REDUCE_MAX", reduction);
  if (reduction == SERRATE_REDUCE_MAX) return max;
  return reduction == SERRATE_REDUCE_MEAN ? mean : sum;
}

// The part that every column operation shares. `model` is one of its jagged tensors.
template <class Args>
ColumnProblem column_problem(Operands& operands, const Args& args, ColumnOperation operation, const Tensor& model) {
  ColumnProblem problem;
  problem.operation = operation;
  problem.dtype = float_type(model);
  problem.width = RowShape(model, 1).width();
  problem.segments = check_segments(operands.input(args.offsets, "offsets"), model.size(0), args.max_length);
  return problem;
}

template <class Args>
Selection check_selection(Operands& operands, const Args& args, int64_t rows, int64_t max_length) {
  const Segments segments = check_segments(operands.input(args.offsets, "offsets"), rows, max_length);
  const Tensor& indices = operands.input(args.indices, "indices");
  const Tensor& starts = operands.input(args.starts, "starts");
  Selection selection{segments, segments.count, index_array(indices), index_array(starts)};
  if (indices) selection.count = segment_count(indices, indices.size(0));
  if (starts) starts.require_shape({selection.count}, "[selected]");
  return selection;
}

Rows broadcast_rows(const Tensor& y, int64_t broadcast, const Tensor& x, int64_t batch) {
  if (broadcast == SERRATE_BROADCAST_PER_SEGMENT) {
    const Rows rows = RowShape(x, 1).per_segment(y, batch);
    return {rows.data, 0, rows.row_stride, kNoMaxLength, true};
  }
  y.require_dtype({x.dtype()});
  y.rank() == 2 ? y.require_shape({x.size(0), 1}, "[rows, 1]") : y.require_shape({x.size(0)}, "[rows]");
  return {y.data(), y.stride(0)};
}

OutputShape offsets_of_lengths(const Tensor& lengths) {
  lengths.require_dtype({DType::kInt32, DType::kInt64}).require_rank(1, 2, "[batch] or [lists, batch]");
  return OutputShape(lengths).with_size(-1, lengths.size(-1) + 1);
}

OutputShape offsets_of_mask(const Tensor& mask) {
  return {mask.elements() <= INT32_MAX ? DType::kInt32 : DType::kInt64, {mask.size(0) + 1}};
}

OutputShape jagged_jagged_shape(const Tensor& x, const Tensor& y, int64_t batch) {
  return {x.dtype(), {batch, x.require_rank(2, 2, "[rows, m]").size(1), y.require_rank(2, 2, "[rows, n]").size(1)}};
}

OutputShape jagged_dense_shape(const Tensor& x, const Tensor& y) {
  return {x.dtype(), {x.require_rank(2, 2, "[rows, k]").size(0), y.require_rank(3, 3, "[batch, k, n]").size(2)}};
}

}  // namespace

OffsetsProblem check_lengths_to_offsets(Operands& operands, const serrate_lengths_to_offsets_args& args) {
  operands.report_to(kLengthsToOffsetsTag, args.status);
  const Tensor& lengths = operands.input(args.lengths, "lengths");
  const Tensor& offsets = operands.output(args.offsets, "offsets");
  const OutputShape shape = offsets_of_lengths(lengths);
  OffsetsProblem problem;
  problem.count = segment_count(lengths, lengths.size(-1));
  problem.lengths = {lengths.data(), lengths.stride(-1), lengths.dtype() == DType::kInt64};
  shape.require_of(offsets, lengths.rank() == 1 ? "[batch + 1]" : "[lists, batch + 1]");
  if (lengths.rank() == 2) {
    problem.lists = lengths.size(0);
    problem.lengths_list_stride = lengths.stride(0);
    problem.offsets_list_stride = offsets.stride(0);
  }
  problem.offsets = offsets_output(offsets);
  return problem;
}

OffsetsProblem check_mask_to_offsets(Operands& operands, const serrate_mask_to_offsets_args& args) {
  operands.report_to(kMaskToOffsetsTag, args.status);
  const Tensor& mask = operands.input(args.mask, "mask");
  OffsetsProblem problem;
  problem.mask = check_mask(mask);
  problem.count = segment_count(mask, mask.size(0));
  problem.offsets =
      offsets_output(offsets_of_mask(mask).require_of(operands.output(args.offsets, "offsets"), "[batch + 1]"));
  return problem;
}

JaggedJaggedProblem check_jagged_jagged_bmm(Operands& operands, const serrate_jagged_jagged_bmm_args& args) {
  operands.report_to(kJaggedJaggedTag, args.status);
  const Tensor& x = operands.input(args.x, "x").require_rank(2, 2, "[rows, m]");
  const Tensor& y = operands.input(args.y, "y").require_rank(2, 2, "[rows, n]");
  const Tensor& out = operands.output(args.out, "out");
  JaggedJaggedProblem problem;
  problem.dtype = float_type(x);
  problem.segments = check_segments(operands.input(args.offsets, "offsets"), x.size(0), args.max_length);
  problem.m = x.size(1);
  problem.n = y.size(1);
  problem.x = jagged_rows(x);
  problem.y = matrix_rows(y, x.dtype(), x.size(0), problem.n, "[rows, n]");
  jagged_jagged_shape(x, y, problem.segments.count).require_of(out.require_dtype({x.dtype()}), "[batch, m, n]");
  const auto [stored, is_transposed] = stored_matrices(out);
  problem.out = stored;
  if (is_transposed) {
    std::swap(problem.x, problem.y);
    std::swap(problem.m, problem.n);
  }
  return problem;
}

JaggedDenseProblem check_jagged_dense_bmm(Operands& operands, const serrate_jagged_dense_bmm_args& args) {
  operands.report_to(kJaggedDenseTag, args.status);
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& y = operands.input(args.y, "y");
  const OutputShape shape = jagged_dense_shape(x, y);
  JaggedDenseProblem problem;
  problem.dtype = float_type(x);
  problem.segments = check_segments(operands.input(args.offsets, "offsets"), x.size(0), args.max_length);
  problem.k = x.size(1);
  problem.n = y.size(2);
  problem.x = jagged_rows(x);
  y.require_dtype({x.dtype()}).require_shape({problem.segments.count, problem.k, problem.n}, "[batch, k, n]");
  std::tie(problem.y, problem.y_is_transposed) = stored_matrices(y);
  problem.out = jagged_rows(shape.require_of(operands.output(args.out, "out").require_dtype({x.dtype()}), "[rows, n]"));
  if (const Tensor& bias = operands.input(args.bias, "bias"); bias && bias.rank() == 1) {
    bias.require_dtype({x.dtype()}).require_shape({problem.n}, "[n]").require_contiguous_rows();
    problem.bias = {bias.data()};
  } else if (bias) {
    problem.bias = matrix_rows(bias, x.dtype(), problem.segments.count, problem.n, "[n] or [batch, n]");
  }
  return problem;
}

PairwiseProblem check_jagged_pairwise_bmm(Operands& operands, const serrate_jagged_pairwise_bmm_args& args) {
  operands.report_to(kPairwiseTag, args.status);
  const Tensor& x = operands.input(args.x, "x").require_rank(2, 2, "[rows, k]");
  return {float_type(x),
          check_segments(operands.input(args.offsets, "offsets"), x.size(0), args.max_length),
          x.size(1),
          jagged_rows(x),
          matrix_rows(operands.input(args.y, "y"), x.dtype(), x.size(0), x.size(1), "[rows, k]"),
          check_blocks(operands.output(args.out, "out"), x.dtype())};
}

SquareJaggedProblem check_square_jagged_bmm(Operands& operands, const serrate_square_jagged_bmm_args& args) {
  operands.report_to(kSquareJaggedTag, args.status);
  const Tensor& y = operands.input(args.y, "y").require_rank(2, 2, "[rows, n]");
  return {float_type(y),
          check_segments(operands.input(args.offsets, "offsets"), y.size(0), args.max_length),
          y.size(1),
          check_blocks(operands.input(args.blocks, "blocks"), y.dtype()),
          args.transpose != 0,
          jagged_rows(y),
          matrix_rows(operands.output(args.out, "out"), y.dtype(), y.size(0), y.size(1), "[rows, n]")};
}

ColumnProblem check_jagged_softmax(Operands& operands, const serrate_jagged_softmax_args& args) {
  operands.report_to(kJaggedSoftmaxTag, args.status);
  const Tensor& values = operands.input(args.values, "values");
  ColumnProblem problem = column_problem(operands, args, ColumnOperation::kSoftmax, values);
  problem.x = jagged_rows(values);
  problem.out = RowShape(values, 1).like_model(operands.output(args.out, "out", &values));
  return problem;
}

ColumnProblem check_jagged_softmax_backward(Operands& operands, const serrate_jagged_softmax_backward_args& args) {
  operands.report_to(kJaggedSoftmaxBackwardTag, args.status);
  const Tensor& grad_out = operands.input(args.grad_out, "grad_out");
  ColumnProblem problem = column_problem(operands, args, ColumnOperation::kSoftmaxBackward, grad_out);
  const RowShape shape(grad_out, 1);
  problem.x = jagged_rows(grad_out);
  problem.y = shape.like_model(operands.input(args.out, "out"));
  problem.out = shape.like_model(operands.output(args.grad_values, "grad_values", &grad_out));
  return problem;
}

ColumnProblem check_jagged_reduce(Operands& operands, const serrate_jagged_reduce_args& args) {
  using enum ColumnOperation;
  operands.report_to(kJaggedReduceTag, args.status);
  const Tensor& values = operands.input(args.values, "values");
  ColumnProblem problem = column_problem(operands, args, reduction_of(args.reduction, kSum, kMean, kMax), values);
  problem.x = jagged_rows(values);
  problem.summary = RowShape(values, 1).per_segment(operands.output(args.out, "out"), problem.segments.count);
  return problem;
}

ColumnProblem check_jagged_reduce_backward(Operands& operands, const serrate_jagged_reduce_backward_args& args) {
  using enum ColumnOperation;
  operands.report_to(kJaggedReduceBackwardTag, args.status);
  const Tensor& grad_values = operands.output(args.grad_values, "grad_values");
  ColumnProblem problem = column_problem(
      operands, args, reduction_of(args.reduction, kSumBackward, kMeanBackward, kMaxBackward), grad_values);
  const RowShape shape(grad_values, 1);
  problem.out = jagged_rows(grad_values);
  problem.summary = shape.per_segment(operands.input(args.grad_out, "grad_out"), problem.segments.count);
  if (problem.operation == kMaxBackward) problem.x = shape.like_model(operands.input(args.values, "values"));
  return problem;
}

ElementwiseProblem check_jagged_to_padded(Operands& operands, const serrate_jagged_to_padded_args& args) {
  operands.report_to(kJaggedToPaddedTag, args.status);
  const Tensor& values = operands.input(args.values, "values");
  const Tensor& out = operands.output(args.out, "out");
  const RowShape shape(values, 1);
  ElementwiseProblem problem;
  problem.dtype = values.dtype();
  problem.segments = check_segments(operands.input(args.offsets, "offsets"), values.size(0));
  problem.width = shape.width();
  problem.x = jagged_rows(values);
  problem.out = shape.padded(out, problem.segments.count);
  problem.mask = optional_mask(operands.input(args.mask, "mask"), out);
  problem.padding_bits = padding_bits(args.padding_value, values.dtype());
  return problem;
}

ElementwiseProblem check_padded_to_jagged(Operands& operands, const serrate_padded_to_jagged_args& args) {
  operands.report_to(kPaddedToJaggedTag, args.status);
  const Tensor& padded = operands.input(args.padded, "padded");
  const Tensor& out = operands.output(args.out, "out");
  const RowShape shape(padded, 2);
  ElementwiseProblem problem;
  problem.dtype = padded.dtype();
  problem.width = shape.width();
  problem.out = shape.jagged(out);
  problem.segments = check_segments(operands.input(args.offsets, "offsets"), out.size(0));
  problem.x = shape.padded(padded, problem.segments.count);
  problem.mask = optional_mask(operands.input(args.mask, "mask"), padded);
  return problem;
}

ElementwiseProblem check_jagged_elementwise(Operands& operands, const serrate_jagged_elementwise_args& args) {
  operands.report_to(kJaggedElementwiseTag, args.status);
  require(args.operation == SERRATE_ELEMENTWISE_ADD || args.operation == SERRATE_ELEMENTWISE_MULTIPLY,
          "operation is {}; it must be SERRATE_ELEMENTWISE_ADD or SERRATE_ELEMENTWISE_MULTIPLY", args.operation);
  require(args.broadcast >= SERRATE_BROADCAST_NONE && args.broadcast <= SERRATE_BROADCAST_PER_ROW,
          "broadcast is {}; it must be a SERRATE_BROADCAST_ value", args.broadcast);
  const bool broadcasts = args.broadcast != SERRATE_BROADCAST_NONE;
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& y = operands.input(args.y, "y");
  const Tensor& out = operands.output(args.out, "out", !broadcasts && args.out.address == args.y.address ? &y : &x);
  const RowShape shape(x, 1);
  ElementwiseProblem problem;
  problem.operation =
      args.operation == SERRATE_ELEMENTWISE_ADD ? ElementwiseOperation::kAdd : ElementwiseOperation::kMultiply;
  problem.dtype = float_type(x);
  problem.segments = check_segments(operands.input(args.offsets, "offsets"), x.size(0));
  problem.width = shape.width();
  problem.x = jagged_rows(x);
  const int64_t batch = problem.segments.count;
  problem.y = broadcasts ? broadcast_rows(y, args.broadcast, x, batch) : shape.either(y, batch);
  problem.y_is_column = args.broadcast == SERRATE_BROADCAST_PER_ROW;
  problem.out = shape.either(out, batch);
  require(!broadcasts || !problem.out.is_padded, "out is padded; with broadcast it must be jagged, like x");
  return problem;
}

SelectProblem check_jagged_select(Operands& operands, const serrate_jagged_select_args& args) {
  operands.report_to(kJaggedSelectTag, args.status);
  const Tensor& values = operands.input(args.values, "values");
  const RowShape shape(values, 1);
  SelectProblem problem;
  problem.dtype = values.dtype();
  problem.selection = check_selection(operands, args, values.size(0), args.max_length);
  problem.width = shape.width();
  problem.values = jagged_rows(values);
  if (const Tensor& out = operands.output(args.out, "out")) {
    problem.out = shape.jagged(out);
    problem.has_out = true;
    problem.capacity = out.size(0);
  }
  problem.out_offsets = offsets_output(
      operands.output(args.out_offsets, "out_offsets").require_shape({problem.selection.count + 1}, "[selected + 1]"));
  return problem;
}

SelectBackwardProblem check_jagged_select_backward(Operands& operands,
                                                   const serrate_jagged_select_backward_args& args) {
  operands.report_to(kJaggedSelectBackwardTag, args.status);
  const Tensor& grad_out = operands.input(args.grad_out, "grad_out");
  const Tensor& grad_values = operands.output(args.grad_values, "grad_values");
  const Tensor& out_offsets = operands.input(args.out_offsets, "out_offsets");
  const RowShape shape(grad_out, 1);
  SelectBackwardProblem problem;
  problem.dtype = float_type(grad_out);
  problem.width = shape.width();
  problem.grad_out = jagged_rows(grad_out);
  problem.grad_values = shape.jagged(grad_values);
  problem.selection = check_selection(operands, args, grad_values.size(0), 0);
  problem.out_segments =
      check_segments(out_offsets.require_shape({problem.selection.count + 1}, "[selected + 1]"), grad_out.size(0));
  return problem;
}

Outputs outputs_of(const serrate_lengths_to_offsets_args& args) {
  return {{"offsets", offsets_of_lengths(shape_only(args.lengths, "lengths"))}};
}

Outputs outputs_of(const serrate_mask_to_offsets_args& args) {
  return {{"offsets", offsets_of_mask(shape_only(args.mask, "mask").require_rank(2, 2, "[batch, positions]"))}};
}

Outputs outputs_of(const serrate_jagged_jagged_bmm_args& args) {
  return {{"out", jagged_jagged_shape(shape_only(args.x, "x"), shape_only(args.y, "y"), batch_in(args))}};
}

Outputs outputs_of(const serrate_jagged_dense_bmm_args& args) {
  return {{"out", jagged_dense_shape(shape_only(args.x, "x"), shape_only(args.y, "y"))}};
}

Outputs outputs_of(const serrate_jagged_pairwise_bmm_args& args) {
  return {{"out", {float_type(shape_only(args.x, "x")), {OutputShape::kOpen}}}};
}

Outputs outputs_of(const serrate_square_jagged_bmm_args& args) { return {{"out", like(args.y, "y")}}; }

Outputs outputs_of(const serrate_jagged_softmax_args& args) { return {{"out", like(args.values, "values")}}; }

Outputs outputs_of(const serrate_jagged_softmax_backward_args& args) {
  return {{"grad_values", like(args.grad_out, "grad_out")}};
}

Outputs outputs_of(const serrate_jagged_reduce_args& args) {
  return {{"out", RowShape(shape_only(args.values, "values"), 1).after({batch_in(args)})}};
}

// Only a maximum needs `values`. Without them, the rows are the caller's to count.
Outputs outputs_of(const serrate_jagged_reduce_backward_args& args) {
  if (const OutputShape values = like_optional(args.values, "values")) return {{"grad_values", values}};
  return {{"grad_values", RowShape(shape_only(args.grad_out, "grad_out"), 1).after({OutputShape::kOpen})}};
}

Outputs outputs_of(const serrate_jagged_to_padded_args& args) {
  return {{"out", RowShape(shape_only(args.values, "values"), 1).after({batch_in(args), OutputShape::kOpen})}};
}

Outputs outputs_of(const serrate_padded_to_jagged_args& args) {
  return {{"out", RowShape(shape_only(args.padded, "padded"), 2).after({OutputShape::kOpen})}};
}

Outputs outputs_of(const serrate_jagged_elementwise_args& args) {
  const Tensor x = shape_only(args.x, "x");
  return {{"out", RowShape(x, 1).after({batch_in(args), OutputShape::kOpen})}, {"out", OutputShape(x)}};
}

Outputs outputs_of(const serrate_jagged_select_args& args) {
  const Tensor offsets = shape_only(args.offsets, "offsets"), indices = shape_only(args.indices, "indices");
  const int64_t batch = batch_of(offsets);
  index_array(indices);
  return {{"out", RowShape(shape_only(args.values, "values"), 1).after({OutputShape::kOpen})},
          {"out_offsets", {offsets.dtype(), {(indices ? indices.size(0) : batch) + 1}}}};
}

Outputs outputs_of(const serrate_jagged_select_backward_args& args) {
  return {{"grad_values", RowShape(shape_only(args.grad_out, "grad_out"), 1).after({OutputShape::kOpen})}};
}

}  // namespace serrate
