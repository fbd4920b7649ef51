// The form of a padded model that takes and gives packed tokens.
#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// Which input is the padding mask: "attention_mask", or else the only one of rank 2 with "mask" in its name.
std::optional<size_t> find_mask_input(const Graph& graph);

// What an optimised graph gives for a batch that is padded on the right. Each input and output that was
// [batch, length, ...] is [tokens, ...]. The mask's place has "offsets" [batch + 1], and two inputs follow the others:
// "places" [tokens], each token's index in the flattened mask, and "sizes", the batch and the length. All three are
// int32. Tokens after the last offset are ignored.
Graph take_packed(const Graph& padded, size_t mask_input);

}  // namespace serrate::graph
