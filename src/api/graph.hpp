#pragma once

#include "graph/onnx/source.hpp"

struct serrate_graph {
  serrate::graph::onnx::Source source;
};
