// Patterns that several families of rules share.
#pragma once

#include "graph/rewrite/rule.hpp"

namespace serrate::graph::rules {

// x * c, x / c, or x alone.
struct Scaled {
  explicit Scaled(const Pattern& x) : always(either({x * multiplier, x / divisor})), optional(either({always, x})) {}
  double factor(const Match& m) const { return m.number(multiplier, 1) / m.number(divisor, 1); }

  Pattern multiplier = scalar(), divisor = scalar();
  Pattern always;  // Without the last choice.
  Pattern optional;
};

// A parameter such as [1, 1, width] as [width].
inline Pattern as_row(const Pattern& parameter) {
  return reshape(parameter).with("shape", [=](const Match& m) { return Shape{m[parameter]->size(-1)}; });
}

}  // namespace serrate::graph::rules
