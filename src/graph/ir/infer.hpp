#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// The types of a node's outputs. Throws an Error that says which operand or attribute does not fit.
std::vector<Type> infer(const Node& node);

// Throws unless, along each axis from the end, the sizes are equal or one is the constant 1.
Shape broadcast(const Shape& a, const Shape& b);

}  // namespace serrate::graph
