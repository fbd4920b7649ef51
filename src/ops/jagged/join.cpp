// The checks of concatenating and splitting.
#include "ops/jagged/jagged.hpp"
#include "ops/jagged/shapes.hpp"

namespace serrate {
namespace {

// `model` is the call's first tensor.
template <class Args>
JoinProblem check_join(Operands& operands, const Args& args, const Tensor& model, const Tensor& x, const Tensor& y,
                       const Tensor& joined) {
  const RowShape shape(model, 1);
  JoinProblem problem;
  problem.dtype = model.dtype();
  problem.width = shape.width();
  problem.x = shape.jagged(x);
  problem.y = shape.jagged(y);
  problem.joined = shape.jagged(joined);
  SegmentPairs& pairs = problem.pairs;
  pairs.x = check_segments(operands.input(args.x_offsets, "x_offsets"), x.size(0));
  pairs.y = check_segments(operands.input(args.y_offsets, "y_offsets"), y.size(0));
  require(pairs.x.count == pairs.y.count, "x_offsets describes {} segments and y_offsets {}; the counts must be equal",
          pairs.x.count, pairs.y.count);
  pairs.count = pairs.x.count;
  pairs.joined_rows = joined.size(0);
  return problem;
}

}  // namespace

JoinProblem check_jagged_concat(Operands& operands, const serrate_jagged_concat_args& args) {
  operands.report_to(kJaggedConcatTag, args.status);
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& y = operands.input(args.y, "y");
  JoinProblem problem = check_join(operands, args, x, x, y, operands.output(args.out, "out"));
  problem.joined_offsets = offsets_output(
      operands.output(args.out_offsets, "out_offsets").require_shape({problem.pairs.count + 1}, "[batch + 1]"));
  problem.pairs.largest = problem.joined_offsets.largest();
  return problem;
}

JoinProblem check_jagged_split(Operands& operands, const serrate_jagged_split_args& args) {
  operands.report_to(kJaggedSplitTag, args.status);
  const Tensor& values = operands.input(args.values, "values");
  const Tensor& x = operands.output(args.x, "x");
  JoinProblem problem = check_join(operands, args, values, x, operands.output(args.y, "y"), values);
  problem.splits = true;
  return problem;
}

Outputs outputs_of(const serrate_jagged_concat_args& args) {
  const Tensor x = shape_only(args.x, "x"), y = shape_only(args.y, "y");
  const Tensor x_offsets = shape_only(args.x_offsets, "x_offsets");
  const RowShape shape(x, 1);
  const int64_t rows = x.size(0) + y.require_rank(1, SERRATE_MAX_RANK, "[rows, ...]").size(0);
  const int64_t batch = batch_of(x_offsets);
  const bool is_wide = args.y_offsets.dtype == SERRATE_DTYPE_INT64;
  return {{"out", shape.after({OutputShape::kOpen})},
          {"out", shape.after({rows})},
          {"out_offsets", {is_wide ? DType::kInt64 : x_offsets.dtype(), {batch + 1}}}};
}

Outputs outputs_of(const serrate_jagged_split_args& args) {
  const OutputShape part = RowShape(shape_only(args.values, "values"), 1).after({OutputShape::kOpen});
  return {{"x", part}, {"y", part}};
}

}  // namespace serrate
