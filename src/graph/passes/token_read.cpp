#include "graph/passes/token_read.hpp"

#include "graph/analysis/elements.hpp"

namespace serrate::graph {
namespace {

// The tokens must be on the leading axes. This is how many those are.
int count_token_axes(TokenAxes axes) { return axes.is_merged() ? 1 : 2; }

Shape with_one_channel(Shape shape, TokenAxes axes) {
  std::fill(shape.begin() + count_token_axes(axes), shape.end(), 1);
  return shape;
}

bool is_same_for_each_channel(const Value& indices, TokenAxes axes) {
  Elements elements;
  Index index;
  for (int axis = 0; axis < indices.rank(); ++axis) index.push_back(elements.variable());
  const Element any = elements.origin(broadcast_from(&indices, index));
  std::fill(index.begin() + count_token_axes(axes), index.end(), 0);
  const Element first = elements.origin(broadcast_from(&indices, index));
  return any.value == first.value && any.index == first.index;
}

}  // namespace

bool TokenRead::holds() const {
  if (!is_gather(node->op) && node->op != Op::kSlice) return false;
  if (std::max(axes.batch, axes.length) >= count_token_axes(axes)) return false;
  const Value &x = *node->operands[0], &y = *node->output();
  if (node->op == Op::kGather) {
    return node->integer("axis") == axes.length &&
           product(node->operands[1]->shape()) == (axes.is_merged() ? tokens.batch : 1);
  }
  if (node->op == Op::kGatherNd) {
    const Value& indices = *node->operands[1];
    const int depth = count_token_axes(axes);
    return indices.size(-1) == depth && product(indices.shape()) == tokens.batch * depth;
  }
  if (axes.is_merged()) return false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == axes.length) continue;
    if (y.size(axis) != x.size(axis)) return false;
    if (node->op == Op::kSlice && (node->dims("starts")[axis] != 0 || node->dims("steps")[axis] != 1)) return false;
  }
  const Dim& taken = y.size(axes.length);
  if (node->op == Op::kSlice) return taken.most() <= 1 || taken == tokens.length - max(tokens.length - 1, 0);
  return taken == 1 && node->integer("axis") == axes.length && is_same_for_each_channel(*node->operands[1], axes);
}

bool TokenRead::reads_first() const {
  if (node->op == Op::kSlice) return node->dims("starts")[axes.length] == 0;
  const std::optional<Constant>& index = node->operands[1]->constant;
  return node->op == Op::kGather && stays_in_sequence() && index && index->integer(0) == 0;
}

Dim TokenRead::count() const { return tokens.batch * (node->op == Op::kSlice ? node->output()->size(axes.length) : 1); }

Pattern TokenRead::in(const Pattern& table) const {
  Pattern x = op(Op::kExpand, {table}).with("shape", Shape{tokens.batch, tokens.length});
  if (axes.length < axes.batch) x = transpose(x, {1, 0});
  PatternNode copy{.kind = PatternNode::Kind::kOperator, .op = node->op, .attributes = node->attributes};
  copy.operands = {reshape(x, with_one_channel(node->operands[0]->shape(), axes))};
  if (node->op == Op::kSlice) {
    copy.attributes["shape"] = with_one_channel(node->output()->shape(), axes);
  } else if (node->op == Op::kGatherElements) {
    const Shape shape = with_one_channel(node->output()->shape(), axes);
    copy.operands.push_back(op(Op::kSlice, {existing(node->operands[1])})
                                .with("starts", Shape(shape.size(), 0))
                                .with("steps", Shape(shape.size(), 1))
                                .with("shape", shape));
  } else {
    copy.operands.push_back(existing(node->operands[1]));
  }
  return reshape(Pattern(std::move(copy)), {count()});
}

}  // namespace serrate::graph
