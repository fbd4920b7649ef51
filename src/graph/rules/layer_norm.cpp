// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), over the last axis. A 16-bit model may widen
// the centred values.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/norm.h"

namespace serrate::graph::rules {

Rule layer_norm() {
  const Pattern x = any(), mean = op(Op::kReduceMean, {x}), wide = cast(x - mean);
  const UnitRms unit(maybe(wide));
  const auto widens = [=](const Match& m) {
    return size_of(m[x]->dtype()) == 2 && is_float(m[wide]->dtype()) && size_of(m[wide]->dtype()) > 2;
  };
  return unit.rule("layer_norm", x)
      .when(reduces_last_axis(mean), "the mean is not over the last axis alone")
      .when(wide, widens, "the cast does not go from 16 bits to a wider float")
      .replace(like(wide, {unit.norm(x, SERRATE_NORM_LAYER)}))
      .priority(2);  // Its second half is an RMSNorm.
}

}  // namespace serrate::graph::rules
