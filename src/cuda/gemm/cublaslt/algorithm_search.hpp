// The global search over cuBLASLt's algorithms and their settings.
#pragma once

#include <optional>
#include <vector>

#include "cuda/gemm/cublaslt/product.hpp"

namespace serrate::cuda {

// There are millions of combinations, so any budget ends the search early. The algorithms therefore take turns, and
// each goes through its own settings in a scattered order.
class AlgorithmSearch {
 public:
  AlgorithmSearch(const CublasLtProduct& product, bool may_split);

  // Nothing at the end. cuBLASLt refuses most of what this gives.
  std::optional<Algorithm> next();
  // Of the last algorithm given: how many times slower than the best so far it ran. One that is never near is dropped.
  void report(double slowdown);

 private:
  struct Space {
    std::array<std::vector<int32_t>, kSettings> values;
    uint64_t size = 1;
    uint64_t stride = 1;  // Shares no factor with the size, so it visits every combination.
    uint64_t position = 0;
    uint64_t left = 0;
    int misses = 0;
    bool came_near = false;
  };

  std::vector<Space> spaces_;
  size_t current_ = 0;
};

}  // namespace serrate::cuda
