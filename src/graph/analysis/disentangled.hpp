// Finds DeBERTa's terms in an attention's bias: the product of a query, or of a key, with a vector that their distance
// chooses from a table.
#pragma once

#include "graph/rewrite/pattern.hpp"

namespace serrate::graph {

// The operands of operators/attention.hpp that have these names.
struct DisentangledBias {
  Pattern position_keys, position_queries, position_indices;
  Pattern bias;  // All the rest. It may be absent.
};

std::optional<DisentangledBias> find_disentangled_bias(const Node& attention);

}  // namespace serrate::graph
