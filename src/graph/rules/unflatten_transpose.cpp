// A reshape that only splits axes can go before a transposition, to meet the reshape that merged them. PyTorch
// transposes heads as [batch * heads, length, dim] in several places.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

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

}  // namespace serrate::graph::rules
