// A bias with a row for each query, but which depends on the key's padding alone, shrinks to [batch, 1, 1, keys].
#include "graph/analysis/score_bias.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule key_mask() {
  const Pattern q = any(), k = any(), v = any(), bias = any(), relative = or_absent(any());
  const Pattern attend = op(Op::kAttention, {q, k, v, bias, relative});
  const auto has_rows = [=](const Match& m) { return m[bias]->size(2) != 1; };
  const auto masks_keys = [=](const Match& m) { return find_key_mask(m.node(attend)).has_value(); };
  const Pattern one_row = computed([=](const Match& m) {
    const KeyMask found = *find_key_mask(m.node(attend));
    const Shape shape{found.mask->size(0), 1, 1, found.mask->size(1)};
    return where(reshape(cast(existing(found.mask), DType::kBool), shape), number(DType::kFloat32, 0),
                 number(DType::kFloat32, found.padding_bias));
  });
  return Rule("key_mask")
      .match(attend)
      .when(bias, has_rows, "the bias has one row already")
      .when(bias, masks_keys, "the bias depends on more than the key's padding")
      .replace(like(attend, {q, k, v, one_row, relative}))
      .quietly();
}

}  // namespace serrate::graph::rules
