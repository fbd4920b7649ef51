// A reshape, expansion, cast, transposition or slice that changes nothing.
#include <algorithm>

#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule drop_identity() {
  const Pattern x = any(), moved = transpose(x), slice = op(Op::kSlice, {x});
  const Pattern y = either({reshape(x), op(Op::kExpand, {x}), cast(x), moved, slice});
  const auto keeps_order = [=](const Match& m) {
    const Integers& permutation = m.node(moved).integers("permutation");
    return std::is_sorted(permutation.begin(), permutation.end());
  };
  const auto takes_all = [=](const Match& m) {
    const size_t rank = m[x]->rank();
    return m.node(slice).dims("starts") == Shape(rank, 0) && m.node(slice).dims("steps") == Shape(rank, 1);
  };
  const auto keeps_type = [=](const Match& m) { return m[y]->type == m[x]->type; };
  return Rule("drop_identity")
      .match(y)
      .when(y, keeps_type, "it changes the type or the shape")
      .when(moved, keeps_order, "it moves an axis")
      .when(slice, takes_all, "it moves elements")
      .replace(x)
      .priority(1)
      .quietly();
}

}  // namespace serrate::graph::rules
