#include "ops/norm/norm.hpp"

#include <algorithm>
#include <cfloat>

#include "core/require.hpp"
#include "cpu/norm/norm.hpp"
#include "cuda/norm/norm.hpp"
#include "ops/common/dropout.hpp"
#include "ops/common/strided_rows.hpp"

namespace serrate {
namespace {

// Sizes of scratch, which holds a few rows for each thread, then stay far from overflow.
constexpr int64_t kMaxWidth = int64_t{1} << 40;

const Tensor& require_float(const Tensor& tensor) {
  return tensor.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat64});
}

int check_row_rank(const Tensor& x, int32_t norm_rank) {
  require_float(x).require_rank(1, SERRATE_MAX_RANK, "[..., width]");
  require(norm_rank >= 0 && norm_rank <= x.rank(), "norm_rank is {}; x has shape {}, so it must be from 0 to {}",
          norm_rank, x.shape_text(), x.rank());
  return greater(norm_rank, 1);
}

// Checks a call's other tensors against the one that gives the rows their shape. Absent tensors stay absent.
struct RowShape {
  const NormRows& problem;
  const Tensor& like;
  int row_rank;

  StridedRows rows(const Tensor& tensor) const { return rows(tensor, problem.dtype); }
  StridedRows rows(const Tensor& tensor, DType other_type) const {
    if (tensor) require_leading_shape(tensor.require_dtype({problem.dtype, other_type}), like, like.rank());
    return strided_rows(tensor, row_rank);
  }
  StridedRows one_per_row(const Tensor& tensor, DType dtype) const {
    if (tensor) require_leading_shape(tensor.require_dtype({dtype}), like, like.rank() - row_rank);
    return strided_rows(tensor, 0);
  }
  StridedRows statistic(const Tensor& tensor) const { return one_per_row(tensor, statistics_type(problem.dtype)); }
  NormParameter parameter(const Tensor& tensor) const { return check_norm_parameter(problem, tensor, like, row_rank); }
};

template <class Args>
void check_results(NormProblem& problem, Operands& operands, const Args& args, const RowShape& shape, const Tensor& out,
                   const Tensor* residual) {
  problem.out = shape.rows(out.require_present(), DType::kInt8);
  problem.scale = shape.parameter(operands.input(args.scale, "scale"));
  problem.bias = shape.parameter(operands.input(args.bias, "bias"));
  problem.sum = shape.rows(operands.output(args.sum, "sum", residual));
  problem.mean = shape.statistic(operands.output(args.mean, "mean"));
  problem.variance = shape.statistic(operands.output(args.variance, "variance"));
  problem.out_scales = shape.one_per_row(operands.output(args.out_scale, "out_scale"), DType::kFloat32);
  require((out.dtype() == DType::kInt8) == static_cast<bool>(problem.out_scales),
          "out is {} and out_scale is {}; an int8 output and its scales go together", name_of(out.dtype()),
          problem.out_scales ? "given" : "absent");
}

template <class Args>
Outputs results_of(const Args& args, const OutputShape& rows, DType dtype, int row_rank) {
  const OutputShape statistic = rows.without_last(row_rank).as(statistics_type(dtype));
  return {{"out", args.out_scale.dtype == SERRATE_DTYPE_NONE ? rows : rows.as(DType::kInt8)},
          {"sum", rows},
          {"mean", statistic},
          {"variance", statistic},
          {"out_scale", statistic.as(DType::kFloat32)}};
}

// Broadcasts the axes of `rows` before the last with those of `ids`. Sizes that clash are left to broadcast_ids().
OutputShape widened(OutputShape rows, const Tensor& ids) {
  for (int axis = -1; axis >= -ids.rank(); --axis) {
    if (-axis == std::ssize(rows.sizes())) rows = rows.with_first(0, {1});
    if (rows.sizes().end()[axis - 1] == 1) rows = rows.with_size(axis - 1, ids.size(axis));
  }
  return rows;
}

// The ids of each row of `out`.
StridedRows broadcast_ids(const Tensor& ids, const Tensor& out) {
  ids.require_dtype({DType::kInt32, DType::kInt64});
  serrate_tensor full = ids.raw();
  full.rank = out.rank() - 1;
  const int missing = full.rank - ids.rank();
  bool fits = missing >= 0;
  for (int axis = 0; fits && axis < full.rank; ++axis) {
    const bool repeats = axis < missing || ids.size(axis - missing) == 1;
    fits = repeats || ids.size(axis - missing) == out.size(axis);
    full.shape[axis] = out.size(axis);
    full.strides[axis] = repeats ? 0 : ids.stride(axis - missing);
  }
  require(fits, "{} has shape {}; it must broadcast to the axes of out before the last, and out has shape {}",
          ids.name(), ids.shape_text(), out.shape_text());
  return strided_rows(Tensor(full, ids.name()), 0);
}

void add_lookup(NormProblem& problem, int index, const Tensor& ids, const Tensor& table, const Tensor& out) {
  if (index > 0 && !ids && !table) return;
  table.require_dtype({problem.dtype}).require_rank(2, 2, "[entries, width]");
  table.require_shape({table.size(0), problem.width}, "[entries, width]").require_contiguous_rows();
  require(problem.lookup_count == index, "{} is given, but an earlier table is absent; fill the pairs in order",
          table.name());
  problem.lookups[problem.lookup_count++] = {broadcast_ids(ids, out), table.data(), table.size(0), table.stride(0)};
}

}  // namespace

void check_norm_rows(NormRows& problem, const Tensor& rows, int row_rank, int64_t kind, double epsilon) {
  require(kind == SERRATE_NORM_LAYER || kind == SERRATE_NORM_RMS,
          "the norm's kind is {}; it must be SERRATE_NORM_LAYER or SERRATE_NORM_RMS", kind);
  require(epsilon >= 0 && epsilon <= FLT_MAX, "epsilon is {}; it must be finite and not negative", epsilon);
  problem.is_rms = kind == SERRATE_NORM_RMS;
  problem.epsilon = epsilon != 0 ? epsilon : problem.is_rms ? 1e-6 : 1e-5;
  problem.rows = elements_between(rows, 0, rows.rank() - row_rank);
  problem.width = elements_between(rows, rows.rank() - row_rank, rows.rank());
  require(problem.width > 0, "{} has shape {}; the axes that are normalised must not be empty", rows.name(),
          rows.shape_text());
  require_supported(problem.width <= kMaxWidth, "{} has rows of {} elements; the limit is 2^40", rows.name(),
                    problem.width);
}

NormParameter check_norm_parameter(const NormRows& problem, const Tensor& parameter, const Tensor& rows, int row_rank) {
  if (!parameter) return {};
  parameter.require_dtype({problem.dtype, statistics_type(problem.dtype)});
  const int64_t* row_shape = rows.raw().shape + rows.rank() - row_rank;
  if (parameter.rank() != row_rank || !std::equal(row_shape, row_shape + row_rank, parameter.raw().shape)) {
    parameter.require_shape({problem.width}, row_rank == 1 ? "[width]" : "the normalised axes, or [width]");
  }
  return {strided_rows(parameter, parameter.rank()).data, parameter.dtype()};
}

NormProblem check_norm(Operands& operands, const serrate_norm_args& args) {
  NormProblem problem;
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& residual = operands.input(args.residual, "residual");
  const RowShape shape{problem, x, check_row_rank(x, args.norm_rank)};
  problem.dtype = x.dtype();
  check_norm_rows(problem, x, shape.row_rank, args.kind, args.epsilon);
  problem.x = shape.rows(x);
  problem.residual = shape.rows(residual);
  problem.x_bias = shape.parameter(operands.input(args.x_bias, "x_bias"));
  problem.dropout = check_dropout(operands, args);
  check_results(problem, operands, args, shape, operands.output(args.out, "out", &x), &residual);
  return problem;
}

NormProblem check_embedding_norm(Operands& operands, const serrate_embedding_norm_args& args) {
  operands.report_to(kEmbeddingNormTag, args.status);
  NormProblem problem;
  const Tensor& first_table = require_float(operands.input(args.table_0, "table_0"));
  const Tensor& out = operands.output(args.out, "out").require_rank(1, SERRATE_MAX_RANK, "[..., width]");
  problem.dtype = first_table.dtype();
  check_norm_rows(problem, out, 1, args.kind, args.epsilon);
  add_lookup(problem, 0, operands.input(args.ids_0, "ids_0"), first_table, out);
  add_lookup(problem, 1, operands.input(args.ids_1, "ids_1"), operands.input(args.table_1, "table_1"), out);
  add_lookup(problem, 2, operands.input(args.ids_2, "ids_2"), operands.input(args.table_2, "table_2"), out);
  add_lookup(problem, 3, operands.input(args.ids_3, "ids_3"), operands.input(args.table_3, "table_3"), out);
  check_results(problem, operands, args, {problem, out, 1}, out, nullptr);
  return problem;
}

NormBackwardProblem check_norm_backward(Operands& operands, const serrate_norm_backward_args& args) {
  NormBackwardProblem problem;
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& grad_out = operands.input(args.grad_out, "grad_out");
  const Tensor& grad_sum = operands.input(args.grad_sum, "grad_sum");
  const Tensor& mean = operands.input(args.mean, "mean");
  const RowShape shape{problem, x, check_row_rank(x, args.norm_rank)};
  problem.dtype = x.dtype();
  check_norm_rows(problem, x, shape.row_rank, args.kind, args.epsilon);
  problem.x = shape.rows(x);
  problem.grad_out = shape.rows(grad_out.require_present());
  problem.grad_sum = shape.rows(grad_sum);
  problem.mean = shape.statistic(problem.is_rms ? mean : mean.require_present());
  problem.variance = shape.statistic(operands.input(args.variance, "variance").require_present());
  problem.scale = shape.parameter(operands.input(args.scale, "scale"));
  problem.dropout = check_dropout(operands, args);
  problem.grad_x = shape.rows(operands.output(args.grad_x, "grad_x", &grad_out).require_present());
  problem.grad_residual = shape.rows(operands.output(args.grad_residual, "grad_residual", &grad_sum));
  problem.grad_scale = shape.parameter(operands.output(args.grad_scale, "grad_scale"));
  problem.grad_bias = shape.parameter(operands.output(args.grad_bias, "grad_bias"));
  problem.grad_x_bias = shape.parameter(operands.output(args.grad_x_bias, "grad_x_bias"));
  return problem;
}

Outputs outputs_of(const serrate_norm_args& args) {
  const Tensor x = shape_only(args.x, "x");
  return results_of(args, OutputShape(x), x.dtype(), check_row_rank(x, args.norm_rank));
}

Outputs outputs_of(const serrate_embedding_norm_args& args) {
  const Tensor table = shape_only(args.table_0, "table_0").require_rank(2, 2, "[entries, width]");
  OutputShape rows(table.dtype(), {table.size(1)});
  for (const Tensor& ids : {shape_only(args.ids_0, "ids_0"), shape_only(args.ids_1, "ids_1"),
                            shape_only(args.ids_2, "ids_2"), shape_only(args.ids_3, "ids_3")}) {
    rows = widened(rows, ids);
  }
  return results_of(args, rows, table.dtype(), 1);
}

Outputs outputs_of(const serrate_norm_backward_args& args) {
  const Tensor x = shape_only(args.x, "x");
  const OutputShape row = OutputShape(x).with_first(x.rank() - check_row_rank(x, args.norm_rank), {});
  return {{"grad_x", OutputShape(x)},
          {"grad_residual", OutputShape(x)},
          {"grad_scale", like_optional(args.scale, "scale")},
          {"grad_bias", row},
          {"grad_x_bias", row}};
}

NormPlan plan(const Context& context, const NormProblem& problem, Arena& arena) {
  SERRATE_IF_CUDA (context) return cuda::plan_norm(context, problem, arena);
  return cpu::plan_norm(context, problem, arena);
}

void run(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  SERRATE_IF_CUDA (launch.context) return cuda::norm(launch, problem, plan);
  cpu::norm(launch, problem, plan);
}

NormPlan plan(const Context& context, const NormBackwardProblem& problem, Arena& arena) {
  SERRATE_IF_CUDA (context) return cuda::plan_norm_backward(context, problem, arena);
  return cpu::plan_norm_backward(context, problem, arena);
}

void run(const Launch& launch, const NormBackwardProblem& problem, const NormPlan& plan) {
  SERRATE_IF_CUDA (launch.context) return cuda::norm_backward(launch, problem, plan);
  cpu::norm_backward(launch, problem, plan);
}

}  // namespace serrate
