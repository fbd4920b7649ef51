// Which type each value of a graph is stored in, and each layer computes in.
#pragma once

#include "graph/ir/graph.hpp"

namespace serrate::graph {

struct Precision {
  DType stored = DType::kNone;
  int guarded_output = -1;  // If it is checked for an overflow of float16, an output that depends on it.
  // The rest is for the first output of a layer.
  DType computed = DType::kNone;  // What the layer's operands are converted to.
  bool may_round = false;         // They are activations, so INT8 and TF32 may apply too.
};

// By the values' ids. `chosen` is the type to compute in, or kNone for the graph's own.
std::vector<Precision> choose_precisions(const Graph& graph, DType chosen);

}  // namespace serrate::graph
