// Drops the nodes that do nothing, and merges or moves those that only rearrange.
#include <algorithm>

#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

// A reshape, expansion, cast, transposition or slice that changes nothing.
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

// x * 1, x / 1, x + 0 and x - 0 are x.
Rule drop_neutral_operand() {
  const Pattern x = any(), one = scalar(), zero = scalar();
  return Rule("drop_neutral_operand")
      .match(either({x * one, x / one, x + zero, x - zero}))
      .when(is_exactly(one, 1), "the factor is not 1")
      .when(is_exactly(zero, 0), "the term is not 0")
      .replace(x)
      .quietly();
}

// Of two reshapes in a row, only the last matters.
Rule merge_reshapes() {
  const Pattern x = any(), y = reshape(reshape(x));
  return Rule("merge_reshapes").match(y).replace(like(y, {x})).allow_sharing().quietly();
}

// Two transpositions in a row are one.
Rule merge_transposes() {
  const Pattern x = any(), first = transpose(x), second = transpose(first);
  const auto composed = [=](const Match& m) {
    Integers permutation = m.node(second).integers("permutation");
    for (int64_t& axis : permutation) axis = m.node(first).integers("permutation")[axis];
    return permutation;
  };
  return Rule("merge_transposes")
      .match(second)
      .replace(transpose(x).with("permutation", composed))
      .allow_sharing()
      .quietly();
}

// A cast to a wider float loses nothing, so a cast after it can start from the original.
Rule merge_casts() {
  const Pattern x = any(), wide = cast(x), y = cast(wide);
  const auto widens = [=](const Match& m) {
    return is_float(m[x]->dtype()) && is_float(m[wide]->dtype()) && size_of(m[wide]->dtype()) > size_of(m[x]->dtype());
  };
  return Rule("merge_casts")
      .match(y)
      .when(wide, widens, "the first cast may round")
      .replace(like(y, {x}))
      .allow_sharing()
      .quietly();
}

// A scale moves past the splitting and transposing of heads, to the product that it is meant for. It stops before the
// product, whose sum it may be keeping within float16's range.
Rule move_scale() {
  const Pattern x = any();
  const Scaled scaled(x);
  const Pattern split = reshape(scaled.always), moved = transpose(maybe(split));
  const Pattern factor =
      computed([=](const Match& m) { return reshape(m.has(scaled.divisor) ? scaled.divisor : scaled.multiplier, {}); });
  return Rule("move_scale")
      .match(moved)
      .when(has_same_shape(scaled.always, x), "the scale adds axes")
      .replace(like(scaled.always, {like(moved, {like(split, {x})}), factor}))
      .quietly();
}

}  // namespace serrate::graph::rules
