// x / 2 * (1 + erf(x / sqrt(2))).
#include <numbers>

#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/linear.h"

namespace serrate::graph::rules {

Rule gelu() {
  const Pattern x = any(), one = scalar(), half = scalar();
  const Scaled argument(x);
  return Rule("gelu")
      .match(half_product(x, one + op(Op::kErf, {argument.always}), half))
      .when(is_about(argument.divisor, std::numbers::sqrt2), "x is not divided by sqrt(2)")
      .when(is_about(argument.multiplier, 1 / std::numbers::sqrt2), "x is not divided by sqrt(2)")
      .when(is_exactly(one, 1), "the term beside erf is not 1")
      .when(is_exactly(half, 0.5), "the factor is not 0.5")
      .replace(activation(x, SERRATE_ACTIVATION_GELU));
}

}  // namespace serrate::graph::rules
