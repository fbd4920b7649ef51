// Which kernel does a product.
#pragma once

#include <array>

#include "core/context.hpp"
#include "core/problems/linear.hpp"
#include "cuda/gemm/tiling.hpp"

namespace serrate::cuda {

enum class Kernel {
  kDefault,  // Whatever untuned_choice() gives for the call at hand.
  kFewRows,
  kMma,
  kWgmma,
  kCublasLtFirst,  // cuBLASLt's first pick for the call at hand.
  kCublasLt,
  kPingPong,  // The kernel of chains, on one product.
};

// In the order of cublasLtMatmulAlgoConfigAttributes_t.
enum AlgorithmSetting {
  kId,
  kTile,
  kSplitK,
  kReduction,
  kSwizzle,
  kCustom,
  kStages,
  kInnerShape,
  kClusterShape,
  kSettings
};
using Algorithm = std::array<int32_t, kSettings>;

struct Choice {
  Kernel kernel = Kernel::kDefault;
  WgmmaTiling tiling{};   // Of kWgmma.
  Algorithm algorithm{};  // Of kCublasLt.
};

// These two take the problem after packing. cuBLASLt itself says whether it can run an algorithm.
Choice untuned_choice(const Context& context, const LinearProblem& problem);
bool may_run(const Context& context, const LinearProblem& problem, const Choice& choice);

}  // namespace serrate::cuda
