#include "graph/ir/fold_sizes.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace serrate::graph {
namespace {

constexpr int64_t kMaxFoldedElements = 32;

Integers sizes_of(const Value& value) { return evaluate(value.shape(), {}); }

Integers index_of(int64_t position, const Integers& shape) {
  Integers index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
  return index;
}

// Where an index, aligned at the end, falls in a shape that may broadcast to it.
int64_t position_of(const Integers& index, const Integers& shape) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position = position * shape[axis] + (shape[axis] == 1 ? 0 : index[index.size() - shape.size() + axis]);
  }
  return position;
}

std::optional<Dim> combine(const Node& node, const Shape& x) {
  switch (node.op) {
    case Op::kExpand:
      return x[0];
    case Op::kCast:
      return node.output()->dtype() == DType::kBool ? 1 - is_equal(x[0], 0) : x[0];
    case Op::kNegate:
      return 0 - x[0];
    case Op::kAbs:
      return max(x[0], 0 - x[0]);
    case Op::kNot:
      return 1 - x[0];
    case Op::kAdd:
      return x[0] + x[1];
    case Op::kSubtract:
      return x[0] - x[1];
    case Op::kMultiply:
      return x[0] * x[1];
    case Op::kDivide:
      return x[0] / x[1];
    case Op::kRemainder:
      return select(x[1], x[0] - x[0] / x[1] * x[1], 0);
    case Op::kMin:
    case Op::kAnd:
      return min(x[0], x[1]);
    case Op::kMax:
    case Op::kOr:
      return max(x[0], x[1]);
    case Op::kEqual:
      return is_equal(x[0], x[1]);
    case Op::kLess:
      return is_less(x[0], x[1]);
    case Op::kLessOrEqual:
      return 1 - is_less(x[1], x[0]);
    case Op::kWhere:
      return select(x[0], x[1], x[2]);
    default:
      return std::nullopt;
  }
}

std::optional<Dim> sliced(const Node& node, const Shape& x, Integers index) {
  const auto starts = to_integers(node.dims("starts")), steps = to_integers(node.dims("steps"));
  if (!starts || !steps) return std::nullopt;
  for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = (*starts)[axis] + index[axis] * (*steps)[axis];
  return x.at(position_of(index, sizes_of(*node.operands[0])));
}

std::optional<Dim> gathered(const Node& node, const std::vector<Shape>& operands, Integers index) {
  const Integers shape = sizes_of(*node.operands[0]);
  const int64_t axis = node.integer("axis");
  const auto first = index.begin() + axis, last = first + node.operands[1]->rank();
  const Dim& chosen = operands[1][position_of({first, last}, sizes_of(*node.operands[1]))];
  if (!chosen.is_constant() || chosen.constant() < -shape[axis] || chosen.constant() >= shape[axis])
    return std::nullopt;
  index.insert(index.erase(first, last), (chosen.constant() + shape[axis]) % shape[axis]);
  return operands[0][position_of(index, shape)];
}

Dim concatenated(const Node& node, const std::vector<Shape>& operands, Integers index) {
  const auto axis = static_cast<int>(node.integer("axis"));
  size_t part = 0;
  for (; index[axis] >= node.operands[part]->size(axis).constant(); ++part) {
    index[axis] -= node.operands[part]->size(axis).constant();
  }
  return operands[part][position_of(index, sizes_of(*node.operands[part]))];
}

std::optional<Dim> reduced(const Node& node, const Shape& x, int64_t position) {
  const Integers from = sizes_of(*node.operands[0]), to = sizes_of(*node.output());
  std::optional<Dim> result;
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    if (position_of(index_of(i, from), to) != position) continue;
    if (!result) {
      result = x[i];
    } else if (node.op == Op::kReduceSum) {
      result = *result + x[i];
    } else {
      result = node.op == Op::kReduceMax ? max(*result, x[i]) : min(*result, x[i]);
    }
  }
  return result;
}

std::optional<Dim> element(const Node& node, const std::vector<Shape>& operands, int64_t position) {
  const Integers index = index_of(position, sizes_of(*node.output()));
  switch (node.op) {
    case Op::kRange:
      return position;
    case Op::kReshape:
      return operands[0][position];
    case Op::kTranspose: {
      Integers source(index.size());
      for (size_t axis = 0; axis < index.size(); ++axis) source[node.integers("permutation")[axis]] = index[axis];
      return operands[0][position_of(source, sizes_of(*node.operands[0]))];
    }
    case Op::kSlice:
      return sliced(node, operands[0], index);
    case Op::kGather:
      return gathered(node, operands, index);
    case Op::kConcat:
      return concatenated(node, operands, index);
    case Op::kReduceSum:
    case Op::kReduceMax:
    case Op::kReduceMin:
      return reduced(node, operands[0], position);
    default:
      if (!traits_of(node.op).elementwise && node.op != Op::kExpand) return std::nullopt;
      Shape x;
      for (size_t i = 0; i < operands.size(); ++i) {
        x.push_back(operands[i][position_of(index, sizes_of(*node.operands[i]))]);
      }
      return combine(node, x);
  }
}

}  // namespace

bool has_few_elements(const Value& value) {
  const auto sizes = to_integers(value.shape());
  return sizes && count_elements(*sizes) <= kMaxFoldedElements;
}

bool is_small(const Value& value) {
  const DType dtype = value.dtype();
  return (dtype == DType::kInt64 || dtype == DType::kInt32 || dtype == DType::kBool) && has_few_elements(value);
}

std::optional<Shape> known_elements(const Value& value) {
  if (value.producer != nullptr && value.producer->op == Op::kSizes) return value.producer->dims("elements");
  if (!value.constant || !is_small(value)) return std::nullopt;
  Shape elements;
  for (int64_t i = 0; i < value.constant->elements(); ++i) elements.emplace_back(value.constant->integer(i));
  return elements;
}

std::optional<Shape> fold_sizes(const Node& node, const std::vector<Shape>& operands) {
  if (!is_small(*node.output())) return std::nullopt;
  Shape elements;
  try {
    for (int64_t i = 0; i < count_elements(sizes_of(*node.output())); ++i) {
      std::optional<Dim> value = element(node, operands, i);
      if (!value) return std::nullopt;
      const bool wraps = value->constant() != static_cast<int32_t>(value->constant());
      if (wraps && node.output()->dtype() == DType::kInt32) return std::nullopt;
      elements.push_back(std::move(*value));
    }
  } catch (const Error&) {
    return std::nullopt;  // What overflows a Dim is no size, and the kernels still compute it.
  }
  return elements;
}

}  // namespace serrate::graph
