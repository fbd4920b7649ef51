// Activation functions from their formulas.
#include <numbers>

#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/linear.h"

namespace serrate::graph::rules {
namespace {

// x * gate / 2, however the three are grouped.
Pattern half_product(const Pattern& x, const Pattern& gate, const Pattern& half) {
  return either({(x * gate) * half, (x * half) * gate, x * (gate * half)});
}

Pattern activation(const Pattern& x, int64_t kind) { return op(Op::kActivation, {x}).with("activation", kind); }

}  // namespace

// x / 2 * (1 + erf(x / sqrt(2))).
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

// x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))).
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

// x * sigmoid(x).
Rule silu() {
  const Pattern x = any();
  return Rule("silu").match(x * op(Op::kSigmoid, {x})).replace(activation(x, SERRATE_ACTIVATION_SILU));
}

}  // namespace serrate::graph::rules
