// norm(x + residual). The sum is a second output, for the next residual of a pre-norm model.
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule residual_norm() {
  // Constant parameters cannot depend on the sum, which would make a cycle.
  const Pattern x = any(), residual = any(), scale = or_absent(constant()), bias = or_absent(constant());
  const Pattern sum = x + residual, norm = op(Op::kNorm, {sum, scale, bias});
  const Pattern fused = like(norm, {x, scale, bias, residual});
  const auto are_alike = [=](const Match& m) { return m[x]->shape() == m[residual]->shape(); };
  return Rule("residual_norm")
      .match({norm, sum})
      .when(sum, are_alike, "the terms differ in shape")
      .replace({fused, fused.output(1)});
}

}  // namespace serrate::graph::rules
