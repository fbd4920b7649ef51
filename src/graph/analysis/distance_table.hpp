#pragma once

#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

// If `term`, a part of a square attention's bias, is a function of the head and of key - query alone that reads some
// weights: a result that computes it as a relative bias, [heads or 1, 2 * length - 1]. Otherwise an absent pattern.
Pattern distance_table(const Node& attention, const Value& term);

}  // namespace serrate::graph
