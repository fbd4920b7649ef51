// x / sqrt(mean(x^2) + epsilon), over the last axis.
#include "graph/rules/parts.hpp"
#include "graph/rules/rules.hpp"
#include "serrate/norm.h"

namespace serrate::graph::rules {

Rule rms_norm() {
  const Pattern x = any();
  const UnitRms unit(x);
  return unit.rule("rms_norm", x).replace(unit.norm(x, SERRATE_NORM_RMS)).priority(1);
}

}  // namespace serrate::graph::rules
