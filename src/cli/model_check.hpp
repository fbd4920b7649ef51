// serrate optimize --check: runs two models of one graph on the same made-up inputs, and compares them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "commands.hpp"

namespace serrate::cli {

using OwnedGraph = std::unique_ptr<serrate_graph, decltype(&serrate_graph_destroy)>;
using OwnedModel = std::unique_ptr<serrate_model, decltype(&serrate_model_destroy)>;

serrate_model_options without_passes(int32_t passes);
OwnedModel make_model(serrate_context* context, const serrate_graph* graph, const serrate_model_options& options);

struct CheckOptions {
  int64_t batch = 4;
  int64_t length = 0;               // 0 tries a short and a long one.
  std::vector<std::string> shapes;  // NAME=2x12x0x64, for inputs that batch and length do not describe.
  std::string mask;                 // By default, the matrix with "mask" in its name.
  double tolerance = 0;             // 0 selects by precision.
  uint32_t seed = 0;
};

// Prints a line for each output, and returns whether all are within the tolerance.
bool check_model(serrate_context* context, const serrate_model* plain, const serrate_model* optimised,
                 const serrate_model_options& made_with, const CheckOptions& options);

}  // namespace serrate::cli
