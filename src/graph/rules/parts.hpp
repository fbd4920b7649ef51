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

// `count` places along one axis of x, whose shape is given. A negative axis counts from the end.
inline Pattern sliced(const Pattern& x, Shape shape, int axis, const Dim& start, const Dim& count,
                      const Dim& step = 1) {
  Shape starts(shape.size(), 0), steps(shape.size(), 1);
  const size_t at = axis < 0 ? shape.size() + axis : axis;
  starts[at] = start;
  steps[at] = step;
  shape[at] = count;
  return op(Op::kSlice, {x}).with("starts", starts).with("steps", steps).with("shape", shape);
}

// Whether a slice leaves every other axis as it is.
inline bool slices_only(const Node& slice, int axis) {
  for (int other = 0; other < slice.output()->rank(); ++other) {
    const bool is_whole = slice.dims("starts")[other] == 0 && slice.dims("steps")[other] == 1 &&
                          slice.output()->size(other) == slice.operands[0]->size(other);
    if (other != axis && !is_whole) return false;
  }
  return true;
}

}  // namespace serrate::graph::rules
