// Linear layers with constant parameters that share their input, and so can share one product.
#pragma once

#include "graph/rewrite/rule.hpp"
#include "serrate/linear.h"

namespace serrate::graph::rules {

struct Projection {
  explicit Projection(const Pattern& x, bool may_be_activated = false)
      : layer(op(Op::kLinear, {x, weight, bias, scales})) {
    if (!may_be_activated) layer = layer.with("activation", Attribute(int64_t{SERRATE_ACTIVATION_NONE}));
  }
  Dim width(const Match& m) const { return m[layer]->size(-1); }

  Pattern weight = constant(), bias = or_absent(constant()), scales = or_absent(constant()), layer;
};

// The operands of one layer, laid out as the first, that has the columns of all. A missing bias counts as zeros.
std::vector<Pattern> side_by_side(const Match& m, const Pattern& x, const std::vector<Projection>& parts);

}  // namespace serrate::graph::rules
