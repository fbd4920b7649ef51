// x * weight + bias.
#include "graph/analysis/magnitude.hpp"
#include "graph/analysis/score_bias.hpp"
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/linear.h"

namespace serrate::graph::rules {

Rule linear_bias() {
  const Pattern x = any(), weight = any(), bias = constant();
  const Pattern layer = op(Op::kLinear, {x, weight}).with("activation", int64_t{SERRATE_ACTIVATION_NONE});
  // A layer's result may be rounded to a type that cannot hold a mask's number.
  const auto is_no_mask = [=](const Match& m) { return bound_each(*m[bias]) < kLeastMaskGap; };
  return Rule("linear_bias")
      .match(layer + bias)
      .when(is_row_of(bias, layer), "the bias is not one number for each column")
      .when(bias, is_no_mask, "the bias is as large as a mask")
      .replace(like(layer, {x, weight, as_row(bias)}))
      .priority(1);
}

}  // namespace serrate::graph::rules
