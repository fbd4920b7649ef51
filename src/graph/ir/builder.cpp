#include "graph/ir/builder.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "graph/ir/fold_sizes.hpp"

namespace serrate::graph {

Value* Builder::add(Op op, std::vector<Value*> operands, Attributes attributes) {
  if (traits_of(op).elementwise) {
    for (size_t i = 1; i < operands.size(); ++i) {
      for (size_t j = 0; j < i; ++j) match_broadcast(operands[j], operands[i]);
    }
  }
  const Node* node = graph_.add_node(op, std::move(operands), std::move(attributes), name_);
  if (!is_small(*node->output())) return node->output();
  std::vector<Shape> known;
  for (const Value* operand : node->operands) {
    std::optional<Shape> elements = known_elements(*operand);
    if (!elements) return node->output();
    known.push_back(std::move(*elements));
  }
  std::optional<Shape> folded = fold_sizes(*node, known);
  return folded ? sizes(std::move(*folded), node->output()->shape(), node->output()->dtype()) : node->output();
}

Value* Builder::sizes(Shape elements, const Shape& shape, DType dtype) {
  if (const auto integers = to_integers(elements)) {
    return constant(Constant::of_integers(dtype, evaluate(shape, {}), *integers));
  }
  return graph_.add(Op::kSizes, {},
                    {{"elements", std::move(elements)}, {"shape", shape}, {"dtype", static_cast<int64_t>(dtype)}},
                    name_);
}

Value* Builder::cast(Value* x, DType dtype) {
  return x->dtype() == dtype ? x : add(Op::kCast, {x}, {{"dtype", static_cast<int64_t>(dtype)}});
}

Value* Builder::reshape(Value* x, const Shape& shape) {
  if (x->shape() == shape) return x;
  for (const Dim& size : shape) check(1 - is_less(size, 0), "a size must not be negative");
  const Dim from = product(x->shape()), to = product(shape);
  require(is_equal(from, to) != 0, "{} cannot be reshaped to {}", x->type.text(), text_of(shape));
  graph_.check_equal(from, to, label_);
  return add(Op::kReshape, {x}, {{"shape", shape}});
}

Value* Builder::transpose(Value* x, const Integers& permutation) {
  Value* result = add(Op::kTranspose, {x}, {{"permutation", permutation}});
  return std::is_sorted(permutation.begin(), permutation.end()) ? x : result;
}

Value* Builder::expand(Value* x, const Shape& shape) {
  if (x->shape() == shape) return x;
  for (const Dim& size : shape) check(1 - is_less(size, 0), "a size must not be negative");
  return add(Op::kExpand, {x}, {{"shape", shape}});
}

Value* Builder::slice(Value* x, int axis, const Dim& start, const Dim& count, const Dim& step) {
  if (start == 0 && step == 1 && count == x->size(axis)) return x;
  Shape starts(x->rank(), 0), steps(x->rank(), 1), shape = x->shape();
  if (axis < 0) axis += x->rank();
  starts[axis] = start;
  steps[axis] = step;
  shape[axis] = count;
  return add(Op::kSlice, {x}, {{"starts", starts}, {"steps", steps}, {"shape", shape}});
}

void Builder::check(const Dim& condition, const char* rule) {
  require(condition != 0, "{}", rule);
  if (condition != 1) graph_.check_equal(condition, 1, fmt::format("{}, where {}", label_, rule));
}

void Builder::match(Value*& x, int x_axis, Value*& y, int y_axis) {
  // The caller's node then fails in inference, whose message has both types in full.
  if (is_equal(x->size(x_axis), y->size(y_axis)).is_constant()) return;
  assume_equal(x->size(x_axis), y->size(y_axis));
  if (x->size(x_axis) == y->size(y_axis)) return;
  // No substitution joins the two expressions. A slice of the whole gives both the plainer one.
  if (y->size(y_axis).is_constant() || (y->size(y_axis).symbol_index() && !x->size(x_axis).is_constant())) {
    x = slice(x, x_axis, 0, y->size(y_axis));
  } else {
    y = slice(y, y_axis, 0, x->size(x_axis));
  }
}

Value* Builder::stretch(Value* x, int axis, const Dim& size) {
  const Dim is_one = is_equal(x->size(axis), 1);
  check(max(is_one, is_equal(x->size(axis), size)), "the shapes must broadcast");
  return slice(x, axis, 0, size, 1 - is_one);
}

void Builder::match_broadcast(Value*& x, Value*& y, int skipped) {
  for (int axis = -1 - skipped; - axis <= std::min(x->rank(), y->rank()); --axis) {
    const Dim a = x->size(axis), b = y->size(axis);
    if (a == 1 || b == 1 || a == b || (a.is_constant() && b.is_constant())) continue;
    // Two sizes that both vary freely are taken to be equal: fusing needs that, and exporters name them carelessly.
    if (b.is_constant() || (a.most() <= 1 && !a.is_constant())) {
      x = stretch(x, axis, b);
    } else if (a.is_constant() || b.most() <= 1) {
      y = stretch(y, axis, a);
    } else {
      match(x, axis, y, axis);
    }
  }
}

}  // namespace serrate::graph
