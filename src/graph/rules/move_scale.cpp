// A scale moves past the splitting and transposing of heads, to the product that it is meant for. It stops before the
// product, whose sum it may be keeping within float16's range.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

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
