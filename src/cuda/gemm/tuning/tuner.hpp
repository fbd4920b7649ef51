#pragma once

#include "core/context.hpp"
#include "core/problems/linear.hpp"
#include "serrate/tuning.h"

namespace serrate::cuda {

// Finds the fastest choice for dense tensors of this shape, and enters it in the context's table.
serrate_tune_result tune_linear(const Context& context, const LinearProblem& shape, double budget_seconds);

}  // namespace serrate::cuda
