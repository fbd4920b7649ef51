// A bias that hides each key after the query, and does nothing else, becomes the kernel's causal option.
#include "graph/analysis/score_bias.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule causal_mask() {
  const Pattern q = any(), k = any(), v = any(), relative = or_absent(any());
  const Pattern attend = op(Op::kAttention, {q, k, v, any(), relative});
  const auto is_causal = [=](const Match& m) { return has_causal_bias(m.node(attend)); };
  return Rule("causal_mask")
      .match(attend)
      .when(attend, is_causal, "the bias is not just causal")
      .replace(like(attend, {q, k, v, {}, relative}).with("causal", int64_t{1}))
      .quietly();
}

}  // namespace serrate::graph::rules
