// norm(x) * scale.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"

namespace serrate::graph::rules {

Rule norm_scale() {
  const Pattern x = any(), scale = constant(), norm = op(Op::kNorm, {x});
  return Rule("norm_scale")
      .match(norm * scale)
      .when(is_row_of(scale, norm), "the scale is not one number for each column")
      .replace(like(norm, {x, as_row(scale)}));
}

}  // namespace serrate::graph::rules
