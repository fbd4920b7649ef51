// x * weight + bias.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/linear.h"

namespace serrate::graph::rules {

Rule linear_bias() {
  const Pattern x = any(), weight = any(), bias = constant();
  const Pattern layer = op(Op::kLinear, {x, weight}).with("activation", int64_t{SERRATE_ACTIVATION_NONE});
  return Rule("linear_bias")
      .match(layer + bias)
      .when(is_row_of(bias, layer), "the bias is not one number for each column")
      .replace(like(layer, {x, weight, as_row(bias)}))
      .priority(1);
}

}  // namespace serrate::graph::rules
