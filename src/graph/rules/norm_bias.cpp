// norm(x) * scale + bias.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule norm_bias() {
  const Pattern x = any(), scale = or_absent(any()), bias = constant(), norm = op(Op::kNorm, {x, scale});
  return Rule("norm_bias")
      .match(norm + bias)
      .when(is_row_of(bias, norm), "the bias is not one number for each column")
      .replace(like(norm, {x, scale, as_row(bias)}));
}

}  // namespace serrate::graph::rules
