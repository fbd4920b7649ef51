#pragma once

#include "graph/analysis/interval.hpp"

namespace serrate::graph {

// Bounds the elements of a constant that a symbolic index can reach. It knows that [i, i + 1 + n] is above the diagonal
// of a stored triangle, and that stored positions 0, 1, 2, ... at j are j.
Interval scan(const Constant& constant, const std::vector<Dim>& index);

}  // namespace serrate::graph
