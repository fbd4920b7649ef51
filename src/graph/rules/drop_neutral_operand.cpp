// x * 1, x / 1, x + 0 and x - 0 are x.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule drop_neutral_operand() {
  const Pattern x = any(), one = scalar(), zero = scalar();
  return Rule("drop_neutral_operand")
      .match(either({x * one, x / one, x + zero, x - zero}))
      .when(is_exactly(one, 1), "the factor is not 1")
      .when(is_exactly(zero, 0), "the term is not 0")
      .replace(x)
      .quietly();
}

}  // namespace serrate::graph::rules
