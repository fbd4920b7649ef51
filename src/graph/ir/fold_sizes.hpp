// Arithmetic on the small integer tensors that shapes are computed with.
#pragma once

#include <optional>

#include "graph/ir/graph.hpp"

namespace serrate::graph {

bool has_few_elements(const Value& value);
// Whether the value is an int32, int64 or bool tensor that is small enough to be followed element by element.
bool is_small(const Value& value);

// The elements of a small constant, or of a kSizes node's output.
std::optional<Shape> known_elements(const Value& value);

// The elements of a node's small output, given those of its operands; nothing if it is not an operator that folds.
std::optional<Shape> fold_sizes(const Node& node, const std::vector<Shape>& operands);

}  // namespace serrate::graph
