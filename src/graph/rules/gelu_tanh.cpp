// x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))).
#include <numbers>

#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/linear.h"

namespace serrate::graph::rules {

Rule gelu_tanh() {
  const Pattern x = any(), one = scalar(), half = scalar(), three = scalar(), slope = scalar(), cubic = scalar();
  const Pattern inner_one = scalar(), cube = either({power(x, three), x * (x * x)});
  const Pattern argument = either({slope * (x + cubic * cube), (x * slope) * (inner_one + (cubic * x) * x)});
  return Rule("gelu_tanh")
      .match(half_product(x, one + op(Op::kTanh, {argument}), half))
      .when(is_exactly(three, 3), "the power is not 3")
      .when(is_about(cubic, 0.044715), "the cube's factor is not 0.044715")
      .when(is_about(slope, std::numbers::sqrt2 * std::numbers::inv_sqrtpi), "the slope is not sqrt(2 / pi)")
      .when(is_exactly(inner_one, 1), "the term beside the square is not 1")
      .when(is_exactly(one, 1), "the term beside tanh is not 1")
      .when(is_exactly(half, 0.5), "the factor is not 0.5")
      .replace(activation(x, SERRATE_ACTIVATION_GELU_TANH));
}

}  // namespace serrate::graph::rules
