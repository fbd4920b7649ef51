// Bounds the size of activations for every input. A norm bounds its rows, and a linear layer stretches them only so
// far.
#pragma once

#include <map>

#include "graph/analysis/interval.hpp"

namespace serrate::graph {

// A bound on the magnitude of every element. It is infinite if nothing is known, as of a float input.
double bound_each(const Value& x);

// The same for |dot(a, b)| for any line of `a` along `a_axis` and any of `b` along `b_axis`, which have one fixed size.
double bound_dot(const Value& a, int a_axis, const Value& b, int b_axis);

// The rest is for the layers' own bounds.

// A constant's elements from `first` on, quickly enough for weights.
void read_floats(const Constant& constant, int64_t first, std::span<float> values);

// The greater of two bounds, or infinity if one is NaN.
double greater_or_unknown(double a, double b);

// Rows that are u * scale + bias, where u is no longer than `radius`.
struct Ball {
  double radius;
  const Value *scale = nullptr, *bias = nullptr;
};
// Nothing unless x's rows are those of a norm with constant parameters.
std::optional<Ball> ball_of_norm(const Value* x);

class Magnitudes {
 public:
  // Bounds the length of each run of `width` elements along `axis` that starts at a multiple of `width`.
  double of(const Value& x, int axis, int64_t width);
  double each(const Value* x) { return x == nullptr ? 0 : of(*x, 0, 1); }

 private:
  double derive(const Value& x, int axis, int64_t width);
  double of_layer(const Value& x, int axis, int64_t width);
  double of_reshape(const Node& node, int axis, int64_t width);
  double of_slice(const Node& node, int axis, int64_t width);

  int bounds_ = 0;
  std::map<std::tuple<const Value*, int, int64_t>, double> known_;
};

}  // namespace serrate::graph
