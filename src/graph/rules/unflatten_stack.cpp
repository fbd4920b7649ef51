// A reshape from [batch * heads, rows, columns] to [batch, heads, rows, columns] moves before the products, the softmax
// and the arithmetic of attention, until it meets the reshapes that merged the two axes.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule unflatten_stack() {
  const Pattern a = any(), b = any(), softmax = op(Op::kSoftmax, {a}).with("axis", int64_t{2});
  const Pattern stack = either({matmul(a, b), a + b, a * b, a / b, cast(a), softmax}), y = reshape(stack);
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

}  // namespace serrate::graph::rules
