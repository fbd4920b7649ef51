#pragma once

#include <span>
#include <vector>

#include "graph/ir/graph.hpp"

namespace serrate::graph {

// Computes a node on the host. Its operands are constants or absent, and its attributes hold no symbol.
std::vector<Constant> evaluate(const Node& node);

}  // namespace serrate::graph
