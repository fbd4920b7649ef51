// The inputs of a packed network, made from a batch.
#pragma once

#include "text/batch.hpp"

namespace serrate::text {

// A run may have more sequences and tokens than its batch. The spare sequences are empty, and the spare tokens follow
// the last one.
struct RunSizes {
  int64_t sequences, tokens;
};

int64_t size_of_input(std::string_view name, RunSizes sizes);
// `tensor` is a vector of that size, of the type that the network takes.
void fill_input(std::string_view name, const Batch& batch, const Tensor& tensor);

}  // namespace serrate::text
