#pragma once

#include <string>
#include <vector>

#include "graph/ir/graph.hpp"

namespace serrate::graph {

struct OptimizeOptions {
  std::vector<std::string> disabled_passes;  // An unknown name is an error that lists the known ones.
  bool zero_padding = false;                 // As in serrate_model_options.
};

// Runs the passes, and leaves the graph tidy, with the same inputs and outputs. Returns the report: what fused, and
// why each softmax that is left did not.
std::string optimize(Graph& graph, const OptimizeOptions& options);

}  // namespace serrate::graph
