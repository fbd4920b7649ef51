// Exporters broadcast a mask to the states' shape and then compute on it, which takes memory for every padded element.
#include <algorithm>

#include "graph/passes/passes.hpp"

namespace serrate::graph {
namespace {

// The shape that reduces what an expansion repeats, unless a repeated axis is among those reduced.
std::optional<Shape> reduced_before_expanding(const Node& reduction) {
  const Value& expanded = *reduction.operands[0];
  Shape shape = unexpanded(reduction.operands[0])->shape();
  if (std::ssize(shape) != expanded.rank()) return std::nullopt;
  for (int axis = 0; axis < expanded.rank(); ++axis) {
    if (reduction.output()->size(axis) == expanded.size(axis)) continue;
    if (shape[axis] != expanded.size(axis)) return std::nullopt;
    shape[axis] = reduction.output()->size(axis);
  }
  return shape;
}

}  // namespace

Value* unexpanded(Value* value) {
  return value->producer && value->producer->op == Op::kExpand ? value->producer->operands[0] : value;
}

void sink_expands(Graph& graph) {
  bool changed = false;
  for (const Node* node : graph.nodes()) {
    if (!traits_of(node->op).elementwise && !is_reduction(node->op) && node->op != Op::kExpand) continue;
    std::vector<Value*> operands = node->operands;
    std::ranges::transform(operands, operands.begin(), unexpanded);
    if (operands == node->operands) continue;
    Attributes attributes = node->attributes;
    if (is_reduction(node->op)) {
      const std::optional<Shape> shape = reduced_before_expanding(*node);
      if (!shape) continue;
      attributes["shape"] = *shape;
    }
    Value* result = graph.add(node->op, operands, attributes, node->name);
    const Shape& shape = node->output()->shape();
    if (result->shape() != shape) result = graph.add(Op::kExpand, {result}, {{"shape", shape}}, node->name);
    graph.replace_uses(node->output(), result);
    changed = true;
  }
  if (changed) graph.tidy();
}

}  // namespace serrate::graph
