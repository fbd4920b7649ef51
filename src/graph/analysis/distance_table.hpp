#pragma once

#include "graph/analysis/elements.hpp"
#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

// If `term`, a part of a square attention's bias, is a function of the head and of key - query alone that reads some
// weights: a result that computes it as a relative bias, [heads or 1, 2 * length - 1]. Otherwise an absent pattern.
Pattern distance_table(const Node& attention, const Value& term);

// The variables that stand for a score's place.
struct ScoreIndex {
  Dim head, query, key;
};
// Likewise for an integer that goes by the distance alone: [1, 2 * length - 1]. `q` is the attention's.
Pattern index_table(const Value& q, Elements& elements, const ScoreIndex& place, const Element& element);

}  // namespace serrate::graph
