// The table of the operators that are not layers, and the type that each gives.
#include "graph/ir/operators.hpp"

#include <algorithm>

#include "graph/ir/infer.hpp"

namespace serrate::graph {
namespace {

bool is_number(DType dtype) { return dtype != DType::kBool; }

DType named_dtype(const Checker& c) {
  const auto dtype = static_cast<DType>(c.node.integer("dtype"));
  c.check(is_any(dtype), "dtype is not a type");
  return dtype;
}

template <Checker::Test kTest>
Type unary(const Checker& c) {
  return c.operand(0, kTest).type;
}

template <Checker::Test kTest, int kFirst = 0>
Type binary(const Checker& c) {
  const Value &a = c.operand(kFirst, kTest), &b = c.operand(kFirst + 1, kTest);
  c.check(a.dtype() == b.dtype(), "the operands must be of one type");
  return {a.dtype(), broadcast(a.shape(), b.shape())};
}

Type is_nan(const Checker& c) { return {DType::kBool, c.operand(0, is_float).shape()}; }
Type cast(const Checker& c) { return {named_dtype(c), c.operand(0).shape()}; }
Type comparison(const Checker& c) { return {DType::kBool, binary<is_any>(c).shape}; }

Type power(const Checker& c) {
  return {c.operand(0, is_number).dtype(), broadcast(c.operand(0).shape(), c.operand(1, is_number).shape())};
}

Type where(const Checker& c) {
  return {c.operand(1).dtype(), broadcast(c.operand(0, is_bool).shape(), binary<is_any, 1>(c).shape)};
}

Type reshape(const Checker& c) {
  const Value& x = c.operand(0);
  const Dim difference = product(x.shape()) - product(c.node.dims("shape"));
  c.check(!difference.is_constant() || difference == 0, "the counts of elements differ");
  return {x.dtype(), c.node.dims("shape")};
}

Type transpose(const Checker& c) {
  const Value& x = c.operand(0);
  const Integers& permutation = c.node.integers("permutation");
  c.check(std::ssize(permutation) == x.rank(), "the permutation must name each axis once");
  Type type{x.dtype(), {}};
  for (const int64_t axis : permutation) {
    c.check(axis >= 0 && axis < x.rank() && std::count(permutation.begin(), permutation.end(), axis) == 1,
            "the permutation must name each axis once");
    type.shape.push_back(x.shape()[axis]);
  }
  return type;
}

Type expand(const Checker& c) {
  const Shape& shape = c.node.dims("shape");
  c.check(broadcast(c.operand(0).shape(), shape) == shape, "it cannot shrink an axis");
  return {c.operand(0).dtype(), shape};
}

Type slice(const Checker& c) {
  const Value& x = c.operand(0);
  const Shape &starts = c.node.dims("starts"), &steps = c.node.dims("steps"), &shape = c.node.dims("shape");
  c.check(std::ssize(starts) == x.rank() && steps.size() == starts.size() && shape.size() == starts.size(),
          "each axis needs a start, a step and a size");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis].least() <= 0) continue;
    for (const Dim& index : {starts[axis], starts[axis] + (shape[axis] - 1) * steps[axis]}) {
      c.check(index.most() >= 0 && index.least() < x.size(axis).most(), "it reaches outside its operand");
    }
  }
  return {x.dtype(), shape};
}

Type concat(const Checker& c) {
  Type type = c.operand(0).type;
  const int joint = c.axis(c.operand(0));
  Dim total = 0;
  for (size_t i = 0; i < c.node.operands.size(); ++i) {
    const Value& x = c.operand(i);
    c.check(x.rank() == std::ssize(type.shape), "the operands must be of one rank");
    type.shape[joint] = x.size(joint);
    c.check(x.type == type, "the operands may differ only in their size along the axis");
    total = total + x.size(joint);
  }
  type.shape[joint] = total;
  return type;
}

Type gather(const Checker& c) {
  const Value &x = c.operand(0), &indices = c.operand(1, is_index);
  if (c.node.op == Op::kGather) {
    return {x.dtype(), joined(joined(leading(x, c.axis(x)), indices.shape()), trailing(x, c.axis(x) + 1))};
  }
  if (c.node.op == Op::kGatherElements) {
    c.check(indices.rank() == x.rank(), "the indices must have the operand's rank");
    for (int other = 0; other < x.rank(); ++other) {
      c.check(other == c.axis(x) || indices.size(other).least() <= x.size(other).most(), "there are too many indices");
    }
    return {x.dtype(), indices.shape()};
  }
  c.check(indices.rank() >= 1 && indices.size(-1).is_constant() && indices.size(-1).constant() <= x.rank(),
          "the last size of the indices must be fixed, and at most the operand's rank");
  const auto depth = static_cast<int>(indices.size(-1).constant());
  return {x.dtype(), joined(leading(indices, indices.rank() - 1), trailing(x, depth))};
}

Type range(const Checker& c) {
  c.check(c.node.dims("shape").size() == 1, "a range has one axis");
  return {DType::kInt64, c.node.dims("shape")};
}

Type sizes(const Checker& c) {
  c.check(product(c.node.dims("shape")) == std::ssize(c.node.dims("elements")) && !is_float(named_dtype(c)),
          "the elements must be integers that fill the shape");
  return {named_dtype(c), c.node.dims("shape")};
}

template <Checker::Test kTest>
Type reduce(const Checker& c) {
  const Value& x = c.operand(0, kTest);
  const Shape& shape = c.node.dims("shape");
  c.check(std::ssize(shape) == x.rank(), "the result must have the operand's rank");
  for (int axis = 0; axis < x.rank(); ++axis) {
    c.check(!shape[axis].is_constant() || shape[axis] == 1 || shape[axis] == x.size(axis), "a size must stay or be 1");
  }
  return {x.dtype(), shape};
}

template <Checker::Test kTest>
Type along_axis(const Checker& c) {
  c.axis(c.operand(0, kTest));
  return c.operand(0).type;
}

Type offsets(const Checker& c) {
  c.check(c.node.dims("tokens").size() == 1 && c.node.dims("tokens")[0].symbol_index(), "tokens must be one symbol");
  return {DType::kInt32, {c.mask(0).size(0) + 1}};
}

Type pack(const Checker& c) {
  const Value &x = c.operand(0), &kept = c.mask(1);
  const Shape& tokens = c.operand(2).producer->dims("tokens");
  if (c.node.op == Op::kUnpack) {
    c.check(x.rank() >= 1 && x.size(0) == tokens[0], "x must have a row for each token");
    return {x.dtype(), joined(kept.shape(), trailing(x, 1))};
  }
  c.check(x.rank() >= 2 && broadcast(kept.shape(), leading(x, 2)) == kept.shape(),
          "x's first two axes must broadcast to the mask");
  return {x.dtype(), joined(tokens, trailing(x, 2))};
}

Type if_any(const Checker& c) {
  c.check(c.operand(1).producer && c.operand(1).producer->op == Op::kOffsets, "the offsets must be a mask's");
  return c.operand(0).type;
}

constexpr bool kElementwise = true, kCommutative = true;

constexpr std::pair<Op, OpTraits> kTable[] = {
    {Op::kNegate, {"negate", 1, unary<is_number>, kElementwise}},
    {Op::kAbs, {"abs", 1, unary<is_number>, kElementwise}},
    {Op::kSign, {"sign", 1, unary<is_number>, kElementwise}},
    {Op::kSqrt, {"sqrt", 1, unary<is_float>, kElementwise}},
    {Op::kExp, {"exp", 1, unary<is_float>, kElementwise}},
    {Op::kLog, {"log", 1, unary<is_float>, kElementwise}},
    {Op::kErf, {"erf", 1, unary<is_float>, kElementwise}},
    {Op::kTanh, {"tanh", 1, unary<is_float>, kElementwise}},
    {Op::kSigmoid, {"sigmoid", 1, unary<is_float>, kElementwise}},
    {Op::kSin, {"sin", 1, unary<is_float>, kElementwise}},
    {Op::kCos, {"cos", 1, unary<is_float>, kElementwise}},
    {Op::kFloor, {"floor", 1, unary<is_float>, kElementwise}},
    {Op::kCeil, {"ceil", 1, unary<is_float>, kElementwise}},
    {Op::kActivation, {"activation", 1, unary<is_float>, kElementwise}},
    {Op::kIsNan, {"is_nan", 1, is_nan, kElementwise}},
    {Op::kNot, {"not", 1, unary<is_bool>, kElementwise}},
    {Op::kCast, {"cast", 1, cast, kElementwise}},
    {Op::kAdd, {"add", 2, binary<is_number>, kElementwise, kCommutative}},
    {Op::kSubtract, {"subtract", 2, binary<is_number>, kElementwise}},
    {Op::kMultiply, {"multiply", 2, binary<is_number>, kElementwise, kCommutative}},
    {Op::kDivide, {"divide", 2, binary<is_number>, kElementwise}},
    {Op::kMin, {"min", 2, binary<is_number>, kElementwise, kCommutative}},
    {Op::kMax, {"max", 2, binary<is_number>, kElementwise, kCommutative}},
    {Op::kPower, {"power", 2, power, kElementwise}},
    {Op::kRemainder, {"remainder", 2, binary<is_number>, kElementwise}},
    {Op::kEqual, {"equal", 2, comparison, kElementwise, kCommutative}},
    {Op::kLess, {"less", 2, comparison, kElementwise}},
    {Op::kLessOrEqual, {"less_or_equal", 2, comparison, kElementwise}},
    {Op::kAnd, {"and", 2, binary<is_bool>, kElementwise, kCommutative}},
    {Op::kOr, {"or", 2, binary<is_bool>, kElementwise, kCommutative}},
    {Op::kWhere, {"where", 3, where, kElementwise}},
    {Op::kReshape, {"reshape", 1, reshape}},
    {Op::kTranspose, {"transpose", 1, transpose}},
    {Op::kExpand, {"expand", 1, expand}},
    {Op::kSlice, {"slice", 1, slice}},
    {Op::kConcat, {"concat", kVariadic, concat}},
    {Op::kGather, {"gather", 2, gather}},
    {Op::kGatherElements, {"gather_elements", 2, gather}},
    {Op::kGatherNd, {"gather_nd", 2, gather}},
    {Op::kRange, {"range", 0, range}},
    {Op::kSizes, {"sizes", 0, sizes}},
    {Op::kReduceSum, {"reduce_sum", 1, reduce<is_number>}},
    {Op::kReduceMean, {"reduce_mean", 1, reduce<is_number>}},
    {Op::kReduceMax, {"reduce_max", 1, reduce<is_any>}},
    {Op::kReduceMin, {"reduce_min", 1, reduce<is_any>}},
    {Op::kCumulativeSum, {"cumulative_sum", 1, along_axis<is_number>}},
    {Op::kSoftmax, {"softmax", 1, along_axis<is_float>}},
    {Op::kOffsets, {"offsets", 1, offsets}},
    {Op::kPack, {"pack", 3, pack}},
    {Op::kUnpack, {"unpack", 3, pack}},
    {Op::kIfAny, {"if_any", 2, if_any}},
};

constexpr bool is_in_order() {
  int next = 0;
  return std::ranges::all_of(kTable, [&](const auto& row) { return static_cast<int>(row.first) == next++; }) &&
         next == static_cast<int>(Op::kMatMul);
}
static_assert(is_in_order(), "kTable has one row for each Op before the layers, in order");

}  // namespace

const OpTraits& traits_of(Op op) { return is_layer(op) ? layer_traits(op) : kTable[static_cast<int>(op)].second; }

}  // namespace serrate::graph
