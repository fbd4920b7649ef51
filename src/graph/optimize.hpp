#pragma once

#include <string>

#include "graph/ir/graph.hpp"
#include "serrate/model.h"

namespace serrate::graph {

// Runs the passes, and leaves the graph tidy, with the same inputs and outputs. Returns the report: what fused, and
// why each softmax that is left did not. `unpadded`, if given, gets a graph with the same weights that computes no
// padded position, as if the options had zero_padding. It is right only for a mask that is padded on the right.
std::string optimize(Graph& graph, const serrate_model_options& options, Graph* unpadded = nullptr);

}  // namespace serrate::graph
