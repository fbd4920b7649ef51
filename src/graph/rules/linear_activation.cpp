// activation(x * weight + bias).
#include "graph/rules/rules.hpp"
#include "serrate/linear.h"

namespace serrate::graph::rules {

Rule linear_activation() {
  const Pattern x = any(), weight = any(), bias = or_absent(any());
  const Pattern layer = op(Op::kLinear, {x, weight, bias}).with("activation", int64_t{SERRATE_ACTIVATION_NONE});
  const Pattern y = op(Op::kActivation, {layer});
  const auto kind = [=](const Match& m) { return m.node(y).integer("activation"); };
  return Rule("linear_activation").match(y).replace(like(layer, {x, weight, bias}).with("activation", kind));
}

}  // namespace serrate::graph::rules
