// From a caller's packed inputs and offsets to the inputs of take_packed()'s graph.
#pragma once

#include "graph/model.hpp"

namespace serrate::graph {

// `inputs` are in the order of the padded model's, with its mask absent. Returns the memory of those that it adds or
// replaces. It waits for `stream` if the offsets are on a GPU.
std::vector<Constant> complete_packed_inputs(const Model& padded, size_t mask_input, const Tensor& offsets,
                                             std::vector<serrate_tensor>& inputs, void* stream);

}  // namespace serrate::graph
