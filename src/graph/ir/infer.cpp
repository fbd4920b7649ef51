#include "graph/ir/infer.hpp"

#include "core/require.hpp"

namespace serrate::graph {

void Checker::check(bool holds, const char* rule) const {
  if (holds) return;
  std::string operands;
  for (const Value* x : node.operands) {
    operands += (operands.empty() ? "" : ", ") + (x == nullptr ? "none" : x->type.text());
  }
  const auto shape = node.attributes.find("shape");
  const Shape* target = shape == node.attributes.end() ? nullptr : std::get_if<Shape>(&shape->second);
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "{}({}){}: {}", name_of(node.op), operands,
       target == nullptr ? "" : " to " + text_of(*target), rule);
}

const Value& Checker::operand(size_t index, Test test) const {
  check(index < node.operands.size() && node.operands[index] != nullptr, "an operand is missing");
  const Value& x = *node.operands[index];
  check(test(x.dtype()), test == is_float   ? "it takes floating-point numbers"
                         : test == is_index ? "indices must be int32 or int64"
                         : test == is_bool  ? "a condition must be bool"
                                            : "it does not take that type");
  return x;
}

int Checker::axis(const Value& x) const {
  const int64_t axis = node.integer("axis");
  check(axis >= 0 && axis < x.rank(), "the axis is out of range");
  return static_cast<int>(axis);
}

void Checker::parameter(int index, DType dtype, const Dim& width) const {
  const Value* x = node.operands[index];
  check(x == nullptr || (x->shape() == Shape{width} && (x->dtype() == dtype || x->dtype() == DType::kFloat32)),
        "a scale or bias must be a vector of the output's width, of its type or float32");
}

const Value& Checker::mask(size_t index) const {
  const Value& x = operand(index, [](DType dtype) { return !is_float(dtype); });
  check(x.rank() == 2, "the mask must be [batch, length]");
  if (node.op != Op::kOffsets) {
    const Node* offsets = operand(index + 1).producer;
    check(offsets != nullptr && offsets->op == Op::kOffsets && offsets->operands[0]->shape() == x.shape(),
          "the offsets must be those of the mask");
  }
  return x;
}

Shape joined(std::span<const Dim> head, std::span<const Dim> tail) {
  Shape shape(head.begin(), head.end());
  shape.insert(shape.end(), tail.begin(), tail.end());
  return shape;
}

Shape broadcast(std::span<const Dim> a, std::span<const Dim> b) {
  const auto longer = a.size() >= b.size() ? a : b, shorter = a.size() >= b.size() ? b : a;
  Shape result(longer.begin(), longer.end());
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim& size = result[result.size() - shorter.size() + i];
    if (size == 1) {
      size = shorter[i];
    } else if (shorter[i] != 1 && shorter[i] != size) {
      fail(SERRATE_ERROR_INVALID_ARGUMENT, "the shapes {} and {} do not broadcast", text_of(a), text_of(b));
    }
  }
  return result;
}

std::vector<Type> infer(const Node& node) {
  const Checker checker{node};
  const OpTraits& traits = traits_of(node.op);
  checker.check(traits.operands == kVariadic || std::ssize(node.operands) == traits.operands,
                "the count of operands is wrong");
  const Type type = traits.infer(checker);
  require_supported(type.shape.size() <= SERRATE_MAX_RANK, "a value has rank {}; the limit is {}", type.shape.size(),
                    SERRATE_MAX_RANK);
  Integers smallest;
  for (const Dim& size : type.shape) smallest.push_back(size.is_constant() ? size.constant() : 1);
  count_elements(smallest);
  return std::vector<Type>(traits.outputs, type);
}

}  // namespace serrate::graph
