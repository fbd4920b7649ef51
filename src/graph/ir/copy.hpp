// Copies of a tidy graph. They share its constants' memory.
#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// Adds the nodes and the checks of sizes to `to`, which has the same symbols. `twins` holds, by id, what stands for
// each input there, and gains the other values.
void copy_nodes(const Graph& from, Graph& to, std::vector<Value*>& twins);

// It is tidy, and has only these outputs, whose values are the graph's.
Graph copy_of(const Graph& graph, std::span<const Output> outputs);
inline Graph copy_of(const Graph& graph) { return copy_of(graph, graph.outputs()); }

}  // namespace serrate::graph
