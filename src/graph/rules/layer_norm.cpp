// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon), over the last axis.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/norm.h"

namespace serrate::graph::rules {

Rule layer_norm() {
  const Pattern x = any(), mean = op(Op::kReduceMean, {x});
  return UnitRms(x - mean)
      .rule("layer_norm", x, SERRATE_NORM_LAYER)
      .when(reduces_last_axis(mean), "the mean is not over the last axis alone")
      .priority(2);  // Its second half is an RMSNorm.
}

}  // namespace serrate::graph::rules
