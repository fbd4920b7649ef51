// What an importer makes of a model, whatever its format.
#pragma once

#include <functional>

#include "graph/ir/graph.hpp"

namespace serrate::graph {

struct Port {
  std::string name;
  Type type;
};

struct Imported {
  using Given = std::vector<size_t>;  // Places among the optional inputs, in order.

  Graph graph;  // Tidy. It takes no optional input, and so can fold and fuse their defaults.
  std::vector<Port> optional_inputs{};
  // The graph that takes some of them too, after the required ones. Several threads may call it at once.
  std::function<Graph(const Given&)> with_inputs{};
};

}  // namespace serrate::graph
