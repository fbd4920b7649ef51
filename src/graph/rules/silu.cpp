// x * sigmoid(x).
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/linear.h"

namespace serrate::graph::rules {

Rule silu() {
  const Pattern x = any();
  return Rule("silu").match(x * op(Op::kSigmoid, {x})).replace(activation(x, SERRATE_ACTIVATION_SILU));
}

}  // namespace serrate::graph::rules
