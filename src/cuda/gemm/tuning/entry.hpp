// How a product and its choice are written in the tuning table.
#pragma once

#include <optional>

#include "core/tuning/table.hpp"
#include "cuda/gemm/choice.hpp"

namespace serrate::cuda {

// Takes the problem before packing.
TuningFields tuning_key(const Context& context, const LinearProblem& problem, int64_t cublaslt_version);
TuningFields write_choice(Choice choice);
// Nothing for a kernel or settings that this version does not know.
std::optional<Choice> read_choice(const TuningFields& fields);

}  // namespace serrate::cuda
