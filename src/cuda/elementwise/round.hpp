// Passes over memory that need no workspace. No problem given here is empty.
#pragma once

#include "core/context.hpp"
#include "core/problems/round.hpp"

namespace serrate::cuda {

void round(const Launch& launch, const RoundProblem& problem);

}  // namespace serrate::cuda
