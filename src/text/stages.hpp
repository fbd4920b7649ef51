// The stages after the network, as nodes of its graph, so that only a vector for each text leaves the device.
#pragma once

#include "graph/ir/graph.hpp"
#include "text/folder.hpp"

namespace serrate::text {

// Pools packed states, and applies the Dense stages. A last Normalize is left to the host, where a caller's
// `dimensions` come first. It adds the inputs that it needs, which Lane knows by name.
graph::Value* add_stages(graph::Graph& graph, graph::Value* states, const Folder& folder);

}  // namespace serrate::text
