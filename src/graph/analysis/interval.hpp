// Elementwise operators on what is known of a number, rather than on the number.
#pragma once

#include <limits>

#include "graph/ir/graph.hpp"

namespace serrate::graph {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// What an element may be. By default, anything.
struct Interval {
  double least = -kInfinity;
  double most = kInfinity;
  std::optional<Dim> exact{};  // A whole number in terms of sizes and indices.

  static Interval of(double value);
  static Interval of(const Dim& value);
  bool is(double value) const { return least == value && most == value; }
  bool is_single() const { return least == most; }
};

Interval hull(const Interval& a, const Interval& b);

// The result of an elementwise operator, of type `dtype`, for any operands within these.
Interval apply(Op op, DType dtype, std::span<const Interval> operands);

}  // namespace serrate::graph
