// ONNX's element-wise operators and reductions.
#include <cmath>

#include "graph/import/onnx/lowering.hpp"
#include "serrate/linear.h"

namespace serrate::graph::onnx {
namespace {

template <Op kOp>
Values plain(Call& call) {
  Values operands;
  for (int i = 0; i < traits_of(kOp).operands; ++i) operands.push_back(call.input(i));
  return {call.add(kOp, operands)};
}

template <Op kOp>
Values swapped(Call& call) {
  return {call.add(kOp, {call.input(1), call.input(0)})};
}

template <Op kOp>
Values chain(Call& call) {
  Value* result = call.input(0);
  for (size_t i = 1; i < call.input_count(); ++i) result = call.add(kOp, {result, call.input(i)});
  return {result};
}

Value* with_scalar(Call& call, Op op, Value* x, double value) {
  return call.add(op, {x, call.scalar(x->dtype(), value)});
}

Value* activation(Call& call, int64_t kind) {
  return call.add(Op::kActivation, {call.input(0)}, {{"activation", kind}});
}

// ONNX lets a few real functions take integers, and truncates the result.
Value* real_function(Call& call, Op op, Value* x) {
  if (is_float(x->dtype()) || x->dtype() == DType::kBool) return call.add(op, {x});
  return call.cast(call.add(op, {call.cast(x, DType::kFloat64)}), x->dtype());
}

Values relu(Call& call) {
  Value* x = call.input(0);
  return {is_float(x->dtype()) ? activation(call, SERRATE_ACTIVATION_RELU) : with_scalar(call, Op::kMax, x, 0)};
}

Values gelu(Call& call) {
  const auto form = call.attribute<std::string>("approximate", "none");
  require(form == "none" || form == "tanh", "approximate must be 'none' or 'tanh'");
  return {activation(call, form == "none" ? SERRATE_ACTIVATION_GELU : SERRATE_ACTIVATION_GELU_TANH)};
}

Values swish(Call& call) {
  const double alpha = call.number("alpha", 1);
  if (alpha == 1) return {activation(call, SERRATE_ACTIVATION_SILU)};
  Value* x = call.input(0);
  return {call.add(Op::kMultiply, {x, call.add(Op::kSigmoid, {with_scalar(call, Op::kMultiply, x, alpha)})})};
}

Values leaky_relu(Call& call) {
  Value* x = call.input(0);
  Value* scaled = with_scalar(call, Op::kMultiply, x, call.number("alpha", 0.01));
  return {call.add(Op::kWhere, {with_scalar(call, Op::kLess, x, 0), scaled, x})};
}

Values reciprocal(Call& call) {
  return {call.add(Op::kDivide, {call.scalar(call.input(0)->dtype(), 1), call.input(0)})};
}

Values mean(Call& call) {
  return {with_scalar(call, Op::kDivide, chain<Op::kAdd>(call)[0], static_cast<double>(call.input_count()))};
}

Values clip(Call& call) {
  Value* x = call.input(0);
  if (Value* least = call.optional(1)) x = call.add(Op::kMax, {x, least});
  if (Value* most = call.optional(2)) x = call.add(Op::kMin, {x, most});
  return {x};
}

Value* differ(Call& call, Value* a, Value* b) { return call.add(Op::kNot, {call.add(Op::kEqual, {a, b})}); }

Values mod(Call& call) {
  Value *divisor = call.input(1), *rest = plain<Op::kRemainder>(call)[0];
  if (call.integer("fmod", 0) != 0) return {rest};
  // The result takes the divisor's sign.
  Value* crosses = differ(call, with_scalar(call, Op::kLess, rest, 0), with_scalar(call, Op::kLess, divisor, 0));
  Value* moves = call.add(Op::kAnd, {crosses, call.cast(rest, DType::kBool)});
  Value* result = call.add(Op::kWhere, {moves, call.add(Op::kAdd, {rest, divisor}), rest});
  if (!is_float(rest->dtype())) return {result};
  Value* signed_zero = with_scalar(call, Op::kMultiply, call.add(Op::kSign, {divisor}), 0);
  return {call.add(Op::kWhere, {with_scalar(call, Op::kEqual, rest, 0), signed_zero, result})};
}

Values is_inf(Call& call) {
  Value* x = call.input(0);
  require(is_float(x->dtype()), "its input is {}, not floats", x->type.text());
  // Nothing equals NaN.
  Value* above = with_scalar(call, Op::kEqual, x, call.integer("detect_positive", 1) != 0 ? INFINITY : NAN);
  Value* below = with_scalar(call, Op::kEqual, x, call.integer("detect_negative", 1) != 0 ? -INFINITY : NAN);
  return {call.add(Op::kOr, {above, below})};
}

Values cast_to(Call& call, DType dtype) {
  call.ignore("saturate");  // Both are for 8-bit floats only.
  call.ignore("round_mode");
  return {call.cast(call.input(0), dtype)};
}

// Applies `combine(x, shape)`, which keeps the rank, along the axes that the node names.
template <class Combine>
Values reduce_by(Call& call, Combine combine) {
  Value* x = call.input(0);
  const Shape axes = call.list("axes", 1).value_or(Shape());
  const bool all = call.integer("noop_with_empty_axes", 0) == 0 && axes.empty();
  const Shape flags = all ? Shape(x->rank(), 1) : axis_flags(call, axes, x->rank());
  Shape shape;
  for (int axis = 0; axis < x->rank(); ++axis) shape.push_back(select(flags[axis], 1, x->size(axis)));
  Value* result = combine(x, shape);
  if (call.integer("keepdims", 1) != 0) return {result};
  return {call.reshape(result, without_flagged(shape, flags, all ? flags.size() : axes.size()))};
}

template <Op kOp>
Values reduce(Call& call) {
  return reduce_by(call, [&](Value* x, const Shape& shape) { return call.add(kOp, {x}, {{"shape", shape}}); });
}

// In float32 for float16, whose squares overflow from 256 on and vanish below 1e-4.
Value* sum_of_squares(Call& call, Value* x, const Shape& shape) {
  if (x->dtype() == DType::kFloat16) x = call.cast(x, DType::kFloat32);
  return call.add(Op::kReduceSum, {call.add(Op::kMultiply, {x, x})}, {{"shape", shape}});
}

Values reduce_sum_square(Call& call) {
  return reduce_by(call,
                   [&](Value* x, const Shape& shape) { return call.cast(sum_of_squares(call, x, shape), x->dtype()); });
}

Values reduce_l2(Call& call) {
  return reduce_by(call, [&](Value* x, const Shape& shape) {
    return call.cast(real_function(call, Op::kSqrt, sum_of_squares(call, x, shape)), x->dtype());
  });
}

// Exporters use it to multiply sizes.
Values reduce_product(Call& call) {
  return reduce_by(call, [&](Value* x, const Shape& shape) {
    require_supported(!is_float(x->dtype()) && product(shape) == 1, "only the product of a list of sizes is supported");
    return call.sizes({product(call.elements(x, "input"))}, shape, x->dtype());
  });
}

Values cumulative_sum(Call& call) {
  Value* x = call.input(0);
  const Shape shape = x->shape(), axes = call.elements(call.input(1), "axis");
  require(axes.size() == 1, "its axis must be a scalar");
  const Shape flags = axis_flags(call, axes, x->rank());
  int axis = 1;
  if (axes[0].is_constant()) {
    axis = static_cast<int>(axes[0].constant() + x->rank()) % x->rank();
  } else {
    Shape parts(3);
    for (int i = 0; i < x->rank(); ++i) {
      const Shape options{flattened(shape, i)[0], shape[i], flattened(shape, i + 1)[1]};
      for (int part = 0; part < 3; ++part) parts[part] = select(flags[i], options[part], parts[part]);
    }
    x = call.reshape(x, parts);
  }
  const Dim length = x->size(axis);
  const bool backwards = call.integer("reverse", 0) != 0;
  const auto flip = [&](Value* y) { return backwards ? call.slice(y, axis, length - 1, length, -1) : y; };
  x = flip(x);
  if (call.integer("exclusive", 0) != 0) {
    Shape edge = x->shape();
    edge[axis] = 1;
    x = call.add(Op::kConcat, {call.expand(call.scalar(x->dtype(), 0), edge), x}, {{"axis", axis}});
    x = call.slice(x, axis, 0, length);
  }
  return {call.reshape(flip(call.add(Op::kCumulativeSum, {x}, {{"axis", axis}})), shape)};
}

constexpr Lowering kLowerings[] = {
    {"Abs", plain<Op::kAbs>, 1},
    {"Add", plain<Op::kAdd>, 2},
    {"And", plain<Op::kAnd>, 2, 7},
    {"Cast", [](Call& call) { return cast_to(call, to_dtype(call.integer("to"))); }, 1},
    {"CastLike", [](Call& call) { return cast_to(call, call.input(1)->dtype()); }, 2},
    {"Ceil", plain<Op::kCeil>, 1},
    {"Clip", clip, 3},
    {"Cos", plain<Op::kCos>, 1},
    {"CumSum", cumulative_sum, 2},
    {"Div", plain<Op::kDivide>, 2},
    {"Equal", plain<Op::kEqual>, 2},
    {"Erf", [](Call& call) -> Values { return {real_function(call, Op::kErf, call.input(0))}; }, 1},
    {"Exp", plain<Op::kExp>, 1},
    {"Floor", plain<Op::kFloor>, 1},
    {"Gelu", gelu, 1},
    {"Greater", swapped<Op::kLess>, 2},
    {"GreaterOrEqual", swapped<Op::kLessOrEqual>, 2},
    {"IsInf", is_inf, 1},
    {"IsNaN", plain<Op::kIsNan>, 1},
    {"LeakyRelu", leaky_relu, 1},
    {"Less", plain<Op::kLess>, 2},
    {"LessOrEqual", plain<Op::kLessOrEqual>, 2},
    {"Log", plain<Op::kLog>, 1},
    {"Max", chain<Op::kMax>, kAnyCount},
    {"Mean", mean, kAnyCount},
    {"Min", chain<Op::kMin>, kAnyCount},
    {"Mod", mod, 2},
    {"Mul", plain<Op::kMultiply>, 2},
    {"Neg", plain<Op::kNegate>, 1},
    {"Not", plain<Op::kNot>, 1, 1},
    {"Or", plain<Op::kOr>, 2, 7},
    {"Pow", plain<Op::kPower>, 2},
    {"Reciprocal", reciprocal, 1},
    {"ReduceL2", reduce_l2, 2},
    {"ReduceMax", reduce<Op::kReduceMax>, 2},
    {"ReduceMean", reduce<Op::kReduceMean>, 2},
    {"ReduceMin", reduce<Op::kReduceMin>, 2},
    {"ReduceProd", reduce_product, 2},
    {"ReduceSum", reduce<Op::kReduceSum>, 2},
    {"ReduceSumSquare", reduce_sum_square, 2},
    {"Relu", relu, 1},
    {"Sigmoid", plain<Op::kSigmoid>, 1},
    {"Sign", plain<Op::kSign>, 1},
    {"Sin", plain<Op::kSin>, 1},
    {"Sqrt", plain<Op::kSqrt>, 1},
    {"Sub", plain<Op::kSubtract>, 2},
    {"Sum", chain<Op::kAdd>, kAnyCount},
    {"Swish", swish, 1},
    {"Tanh", plain<Op::kTanh>, 1},
    {"Where", plain<Op::kWhere>, 3},
    {"Xor", [](Call& call) -> Values { return {differ(call, call.input(0), call.input(1))}; }, 2, 7},
};

}  // namespace

std::span<const Lowering> arithmetic_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
