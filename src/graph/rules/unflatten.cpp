// Moves the reshapes that merge axes and split them again towards each other, until they cancel.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {
namespace {

// For each axis of `whole`, the axes of `split` that it becomes. Empty if a reshape between the two does anything else.
std::vector<Integers> parts_of_axes(const Shape& whole, const Shape& split) {
  std::vector<Integers> parts(whole.size());
  int64_t next = 0;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    Dim size = 1;
    while (next < std::ssize(split) && (size != whole[axis] || split[next] == 1)) {
      size = size * split[next];
      parts[axis].push_back(next++);
    }
    if (size != whole[axis]) return {};
  }
  return next == std::ssize(split) ? parts : std::vector<Integers>();
}

}  // namespace

// A reshape that only splits axes can go before a transposition, to meet the reshape that merged them. PyTorch
// transposes heads as [batch * heads, length, dim] in several places.
Rule unflatten_transpose() {
  const Pattern x = any(), moved = transpose(x), y = reshape(moved);
  const auto parts = [=](const Match& m) { return parts_of_axes(m[moved]->shape(), m[y]->shape()); };
  const auto only_splits = [=](const Match& m) { return !parts(m).empty(); };
  const Pattern split_first = computed([=](const Match& m) {
    std::vector<Integers> parts_of_x(m[x]->rank());
    size_t axis = 0;
    for (const Integers& part : parts(m)) parts_of_x[m.node(moved).integers("permutation")[axis++]] = part;
    Shape shape;
    Integers permutation(m[y]->rank());
    for (const Integers& part : parts_of_x) {
      for (const int64_t to : part) {
        permutation[to] = std::ssize(shape);
        shape.push_back(m[y]->shape()[to]);
      }
    }
    return transpose(reshape(x, shape), permutation);
  });
  return Rule("unflatten_transpose")
      .match(y)
      .when(y, only_splits, "the reshape merges axes")
      .replace(split_first)
      .allow_sharing()
      .quietly();
}

// A reshape between two transpositions that only merges axes can go after both, which then become one.
Rule flatten_last() {
  const Pattern x = any(), first = transpose(x), flat = reshape(first), y = transpose(flat);
  const auto parts = [=](const Match& m) { return parts_of_axes(m[flat]->shape(), m[first]->shape()); };
  const auto only_merges = [=](const Match& m) { return !parts(m).empty(); };
  const auto composed = [=](const Match& m) {
    const std::vector<Integers> merged = parts(m);
    Integers permutation;
    for (const int64_t axis : m.node(y).integers("permutation")) {
      for (const int64_t part : merged[axis]) permutation.push_back(m.node(first).integers("permutation")[part]);
    }
    return permutation;
  };
  return Rule("flatten_last")
      .match(y)
      .when(flat, only_merges, "the reshape splits axes")
      .replace(shaped_like(transpose(x).with("permutation", composed), y))
      .quietly();
}

// A reshape from [batch * heads, rows, columns] to [batch, heads, rows, columns] moves before the products, the softmax
// and the arithmetic of attention, until it meets the reshapes that merged the two axes.
Rule unflatten_stack() {
  const Pattern a = any(), b = any(), softmax = op(Op::kSoftmax, {a}).with("axis", int64_t{2});
  const Pattern stack = either({matmul(a, b), a + b, a - b, a * b, a / b, op(Op::kMin, {a, b}), op(Op::kMax, {a, b}),
                                cast(a), softmax}),
                y = reshape(stack);
  const auto splits_first_axis = [=](const Match& m) {
    return m[stack]->rank() == 3 && m[y]->rank() == 4 && m[y]->size(0) != 1 && m[y]->size(1) != 1 &&
           m[y]->size(2) == m[stack]->size(1) && m[y]->size(3) == m[stack]->size(2);
  };
  const Pattern split_first = computed([=](const Match& m) {
    const auto split = [&](const Pattern& x) {
      const bool is_stacked = m[x]->rank() == 3 && m[x]->size(0) != 1;
      return is_stacked ? reshape(x, {m[y]->size(0), m[y]->size(1), m[x]->size(1), m[x]->size(2)}) : x;
    };
    if (m.has(softmax)) return like(stack, {split(a)}).with("axis", int64_t{3});
    return m.has(b) ? like(stack, {split(a), split(b)}) : like(stack, {split(a)});
  });
  return Rule("unflatten_stack")
      .match(y)
      .when(y, splits_first_axis, "the reshape does not just split the first of three axes")
      .replace(split_first)
      .quietly();
}

// The opposite reshape of a softmax moves after its product with the values, where no later one would come to meet it.
Rule unflatten_weights() {
  const Pattern softmax = op(Op::kSoftmax, {any()}), stack = reshape(softmax), values = any();
  const Pattern y = matmul(stack, values);
  const auto merges_first_axes = [=](const Match& m) {
    if (m[softmax]->rank() != 4 || m[values]->rank() != 3) return false;
    const Shape& s = m[softmax]->shape();
    return m[stack]->shape() == Shape{s[0] * s[1], s[2], s[3]} && m[values]->size(0) == s[0] * s[1];
  };
  const auto unstacked = [=](const Match& m) {
    return Shape{m[softmax]->size(0), m[softmax]->size(1), m[values]->size(1), m[values]->size(2)};
  };
  return Rule("unflatten_weights")
      .match(y)
      .when(stack, merges_first_axes, "the reshape does not just merge the first two of four axes")
      .replace(shaped_like(matmul(softmax, reshape(values).with("shape", unstacked)), y))
      .quietly();
}

}  // namespace serrate::graph::rules
