#pragma once

#include "graph/import/onnx/source.hpp"

struct serrate_graph {
  serrate::graph::onnx::Source source;
};
