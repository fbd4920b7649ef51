// Pieces of pattern that several rules share.
#pragma once

#include "graph/rewrite/rule.hpp"

namespace serrate::graph::rules {

// x * c, x / c, or x alone.
struct Scaled {
  explicit Scaled(const Pattern& x);
  double factor(const Match& match) const;

  Pattern multiplier, divisor;
  Pattern always;  // Without the last choice.
  Pattern optional;
};

// x / sqrt(mean(x^2) + epsilon) over the last axis, in its usual spellings.
struct UnitRms {
  explicit UnitRms(const Pattern& x);
  // A rule that matches this, with the conditions for a norm of `input`.
  Rule rule(const char* name, const Pattern& input) const;
  Pattern norm(const Pattern& input, int64_t kind) const;

  Pattern two, one, minus_half, epsilon, mean_square, result;
};

// x * gate / 2, however the three are grouped.
Pattern half_product(const Pattern& x, const Pattern& gate, const Pattern& half);

Pattern activation(const Pattern& x, int64_t kind);

// A parameter such as [1, 1, width] as [width].
Pattern as_row(const Pattern& parameter);

// For each axis of `whole`, the axes of `split` that it becomes. Empty if a reshape between the two does anything else.
std::vector<Integers> parts_of_axes(const Shape& whole, const Shape& split);

}  // namespace serrate::graph::rules
