// From a run's inputs to the value of each symbol, and so to every shape.
#pragma once

#include <functional>
#include <span>

#include "core/tensor.hpp"
#include "graph/ir/graph.hpp"

namespace serrate::graph {

// Reads one element of an integer input, by its row-major index. Only inputs that shapes depend on are read.
using ElementReader = std::function<int64_t(const Tensor& input, int64_t index)>;

// Checks the inputs' types and shapes and the graph's assumptions, and returns what Dim::evaluate() takes. Token counts
// are left at 0.
Integers bind_symbols(const Graph& graph, std::span<const Tensor> inputs, const ElementReader& read);

}  // namespace serrate::graph
