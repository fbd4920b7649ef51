// Bounds the size of activations for every input. A norm bounds its rows, and a linear layer stretches them only so
// far.
#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// A bound on the magnitude of every element. It is infinite if nothing is known, as of a float input.
double bound_each(const Value& x);

// The same for |dot(a, b)| for any line of `a` along `a_axis` and any of `b` along `b_axis`, which have one fixed size.
double bound_dot(const Value& a, int a_axis, const Value& b, int b_axis);

}  // namespace serrate::graph
