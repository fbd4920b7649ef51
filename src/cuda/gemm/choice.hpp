// Which kernel does a product, and how that is written in the tuning table.
#pragma once

#include <array>
#include <optional>

#include "core/context.hpp"
#include "core/problems/linear.hpp"
#include "core/tuning/table.hpp"
#include "cuda/gemm/tiling.hpp"

namespace serrate::cuda {

enum class Kernel {
  kDefault,  // Whatever untuned_choice() gives for the call at hand.
  kFewRows,
  kMma,
  kWgmma,
  kCublasLtFirst,  // cuBLASLt's first pick for the call at hand.
  kCublasLt,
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

// Takes the problem before packing.
TuningFields tuning_key(const Context& context, const LinearProblem& problem, int64_t cublaslt_version);
TuningFields write_choice(Choice choice);
// Nothing for a kernel or settings that this version does not know.
std::optional<Choice> read_choice(const TuningFields& fields);

}  // namespace serrate::cuda
