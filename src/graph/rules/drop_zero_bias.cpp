// A model that is exported without a mask may still compute one that hides nothing.
#include "graph/analysis/score_bias.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule drop_zero_bias() {
  const Pattern q = any(), k = any(), v = any(), relative = or_absent(any());
  const Pattern attend = op(Op::kAttention, {q, k, v, any(), relative});
  const auto is_zero = [=](const Match& m) { return has_zero_bias(m.node(attend)); };
  return Rule("drop_zero_bias")
      .match(attend)
      .when(attend, is_zero, "the bias is not zero everywhere")
      .replace(like(attend, {q, k, v, {}, relative}))
      .priority(1)
      .quietly();
}

}  // namespace serrate::graph::rules
