#include "ops/linear/linear.hpp"

#include "core/require.hpp"
#include "ops/linear/outputs.hpp"

namespace serrate {
namespace {

const Tensor& require_float(const Tensor& tensor) {
  return tensor.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16});
}

const Tensor& require_bytes(const Tensor& tensor, std::initializer_list<DType> types = {DType::kInt8, DType::kFloat8}) {
  require_supported(tensor.dtype() != DType::kUInt8,
                    "{} is uint8, which implies a zero point; subtract it and pass int8", tensor.name());
  return tensor.require_dtype(types);
}

const Tensor& require_rows(const Tensor& x) { return x.require_rank(1, SERRATE_MAX_RANK, "[..., width]"); }

OutputShape row_scale_shape(const Tensor& x) { return OutputShape(x).without_last(1).as(DType::kFloat32); }

const char* weight_axes(int depth_axis) { return depth_axis == 1 ? "[out, in]" : "[k, n]"; }

// `depth_axis` is the weight's axis that is summed over.
OutputShape product_shape(const Tensor& x, const Tensor& weight, int depth_axis) {
  x.require_rank(1, SERRATE_MAX_RANK, depth_axis == 1 ? "[..., in]" : "[..., k]");
  return OutputShape(x).with_size(-1, weight.require_rank(2, 2, weight_axes(depth_axis)).size(1 - depth_axis));
}

void require_output(const Tensor& out, const Tensor& x, const OutputShape& shape) {
  if (!shape.fits(out)) {
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "out has shape {}; it must be that of {}, {}, with {} on the last axis",
         out.shape_text(), x.name(), x.shape_text(), shape.sizes().back());
  }
  out.require_contiguous_rows();
}

void require_row_scale(const Tensor& scale, const Tensor& x, bool may_repeat) {
  scale.require_dtype({DType::kFloat32});
  if ((may_repeat && scale.elements() == 1) || row_scale_shape(x).fits(scale)) return;
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} has shape {}; it must be that of x, {}, without the last axis{}",
       scale.name(), scale.shape_text(), x.shape_text(), may_repeat ? ", or have one element" : "");
}

StridedVector check_column_scale(const Tensor& scale, int64_t columns) {
  scale.require_dtype({DType::kFloat32});
  if (scale.elements() == 1) return {scale.data(), DType::kFloat32, 0};
  scale.require_shape({columns}, "one element, or [columns]");
  return {scale.data(), DType::kFloat32, scale.stride(0)};
}

InRuns<LinearProblem> check_product(const Tensor& x, const Tensor& weight, int depth_axis, const Tensor& out,
                                    const Tensor& row_scale) {
  const OutputShape shape = product_shape(x, weight, depth_axis);
  const int64_t depth = x.size(-1);
  const int64_t columns = shape.sizes().back();
  if (weight.size(depth_axis) != depth) {
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} has shape {}, read as {}; its {} must equal the last size of {}, {}",
         weight.name(), weight.shape_text(), weight_axes(depth_axis), depth_axis == 1 ? "in" : "k", x.name(),
         x.shape_text());
  }
  const InputMatrix matrix = check_weight(weight, depth_axis);
  require_output(out, x, shape);
  if (row_scale) require_row_scale(row_scale, x, true);

  InRuns<LinearProblem> checked{{}, RowRuns({&x, &out, &row_scale})};
  LinearProblem& problem = checked.first;
  problem.dtype = x.dtype();
  problem.out_dtype = out.dtype();
  problem.rows = checked.runs.rows();
  problem.depth = depth;
  problem.columns = columns;
  problem.x = {x.data(), checked.runs.row_stride(0), x.stride(-1)};
  problem.weight = matrix;
  problem.out = {out.data(), checked.runs.row_stride(1)};
  problem.row_scale = {row_scale.data(), row_scale.dtype(), checked.runs.row_stride(2)};
  return checked;
}

}  // namespace

Activation check_activation(int32_t value) {
  require(value >= SERRATE_ACTIVATION_NONE && value <= SERRATE_ACTIVATION_GELU_TANH,
          "activation is {}, which is no SERRATE_ACTIVATION_ value", value);
  return static_cast<Activation>(value);
}

InputMatrix check_weight(const Tensor& weight, int depth_axis) {
  const int64_t size = greater(weight.size(0), weight.size(1));
  require_supported(size <= kMaxFeatures, "{} has a size of {}; each must be at most 2^29", weight.name(), size);
  return {weight.data(), weight.stride(1 - depth_axis), weight.stride(depth_axis)};
}

StridedVector check_bias(const Tensor& bias, DType dtype, int64_t columns) {
  if (!bias) return {};
  bias.require_dtype({dtype, DType::kFloat32}).require_shape({columns}, "[out]");
  return {bias.data(), bias.dtype(), columns == 1 ? 1 : bias.stride(0)};
}

InRuns<LinearProblem> check_linear(Operands& operands, const serrate_linear_args& args) {
  const Tensor& x = require_float(operands.input(args.x, "x"));
  const Tensor& weight = operands.input(args.weight, "weight").require_dtype({x.dtype()});
  const Tensor& out = operands.output(args.out, "out").require_dtype({x.dtype()});
  InRuns<LinearProblem> checked = check_product(x, weight, 1, out, {});
  checked.first.bias = check_bias(operands.input(args.bias, "bias"), x.dtype(), checked.first.columns);
  checked.first.activation = check_activation(args.activation);
  checked.first.allow_tf32 = args.allow_tf32 != 0 && x.dtype() == DType::kFloat32;
  return checked;
}

InRuns<LinearProblem> check_matmul_int8(Operands& operands, const serrate_matmul_int8_args& args) {
  operands.report_to(kMatmulInt8Tag, {});
  const Tensor& a = require_bytes(operands.input(args.a, "a"), {DType::kInt8});
  const Tensor& b = require_bytes(operands.input(args.b, "b"), {DType::kInt8});
  return check_product(a, b, 0, operands.output(args.out, "out").require_dtype({DType::kInt32}), {});
}

InRuns<LinearProblem> check_quantized_linear(Operands& operands, const serrate_quantized_linear_args& args) {
  const Tensor& x = require_bytes(operands.input(args.x, "x"));
  const Tensor& weight = require_bytes(operands.input(args.weight, "weight"), {x.dtype()});
  const Tensor& out = require_float(operands.output(args.out, "out"));
  InRuns<LinearProblem> checked =
      check_product(x, weight, 1, out, operands.input(args.x_scale, "x_scale").require_present());
  LinearProblem& problem = checked.first;
  require_supported(!problem.is_int8() || problem.depth <= kMaxExactDepth,
                    "x has {} features; beyond {} their sum could overflow int32", problem.depth, kMaxExactDepth);
  problem.column_scale = check_column_scale(operands.input(args.weight_scale, "weight_scale"), problem.columns);
  problem.bias = check_bias(operands.input(args.bias, "bias"), out.dtype(), problem.columns);
  problem.activation = check_activation(args.activation);
  return checked;
}

InRuns<QuantizeProblem> check_quantize(Operands& operands, const serrate_quantize_args& args) {
  const bool fixed = args.fixed_scale != 0;
  const Tensor& x = require_float(operands.input(args.x, "x"));
  const Tensor& out = require_bytes(operands.output(args.out, "out"));
  const Tensor& scale = fixed ? operands.input(args.scale, "scale") : operands.output(args.scale, "scale");
  require_rows(x).require_contiguous_rows();
  require_output(out, x, OutputShape(x));
  require_row_scale(scale, x, fixed);
  const RowRuns runs({&x, &out, &scale});
  return {{.dtype = x.dtype(),
           .rows = runs.rows(),
           .width = x.size(-1),
           .x = {x.data(), runs.row_stride(0)},
           .out = {out.data(), runs.row_stride(1)},
           .scale = {scale.data(), runs.row_stride(2)},
           .fixed_scale = fixed,
           .form = {out.dtype()}},
          runs};
}

InRuns<DequantizeProblem> check_dequantize(Operands& operands, const serrate_dequantize_args& args) {
  const Tensor& x = operands.input(args.x, "x").require_dtype({DType::kInt8, DType::kFloat8, DType::kInt32});
  const Tensor& out = require_float(operands.output(args.out, "out"));
  const Tensor& scale = operands.input(args.scale, "scale");
  const Tensor& column_scale = operands.input(args.column_scale, "column_scale");
  require_rows(x).require_contiguous_rows();
  require_output(out, x, OutputShape(x));
  require_row_scale(scale, x, true);
  const RowRuns runs({&x, &out, &scale});
  return {{.dtype = x.dtype(),
           .out_dtype = out.dtype(),
           .rows = runs.rows(),
           .width = x.size(-1),
           .x = {x.data(), runs.row_stride(0)},
           .out = {out.data(), runs.row_stride(1)},
           .row_scale = {scale.data(), DType::kFloat32, runs.row_stride(2)},
           .column_scale = column_scale ? check_column_scale(column_scale, x.size(-1)) : StridedVector{}},
          runs};
}

Outputs outputs_of(const serrate_linear_args& args) {
  return {{"out", product_shape(shape_only(args.x, "x"), shape_only(args.weight, "weight"), 1)}};
}

Outputs outputs_of(const serrate_matmul_int8_args& args) {
  return {{"out", product_shape(shape_only(args.a, "a"), shape_only(args.b, "b"), 0).as(DType::kInt32)}};
}

Outputs outputs_of(const serrate_quantized_linear_args& args) {
  const OutputShape shape = product_shape(shape_only(args.x, "x"), shape_only(args.weight, "weight"), 1);
  const Tensor bias = shape_only(args.bias, "bias");
  return {{"out", shape.as(bias ? bias.dtype() : DType::kFloat32)}};
}

Outputs outputs_of(const serrate_quantize_args& args) {
  const Tensor x = require_rows(shape_only(args.x, "x"));
  return {{"out", OutputShape(x).as(DType::kInt8)}, {"scale", row_scale_shape(x)}};
}

Outputs outputs_of(const serrate_dequantize_args& args) { return {{"out", like(args.x, "x").as(DType::kFloat32)}}; }

LinearPlan plan(const Context& context, const LinearProblem& problem, Arena& arena) {
  if (problem.is_empty()) return {};
  SERRATE_IF_CUDA (context) return {{}, cuda::plan_linear(context, problem, arena)};
  return {cpu::plan_linear(context, problem, arena), {}};
}

void run(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan) {
  if (problem.is_empty()) return;
  SERRATE_IF_CUDA (launch.context) return cuda::linear(launch, problem, plan.cuda);
  cpu::linear(launch, problem, plan.cpu);
}

void run(const Launch& launch, const QuantizeProblem& problem, NoPlan) {
  if (problem.is_empty()) return;
  SERRATE_IF_CUDA (launch.context) return cuda::quantize_rows(launch, problem);
  cpu::quantize_rows(launch, problem);
}

void run(const Launch& launch, const DequantizeProblem& problem, NoPlan) {
  if (problem.is_empty()) return;
  SERRATE_IF_CUDA (launch.context) return cuda::dequantize_rows(launch, problem);
  cpu::dequantize_rows(launch, problem);
}

}  // namespace serrate
