// Passes over memory that need no workspace. No problem given here is empty.
#pragma once

#include "core/context.hpp"
#include "core/problems/blocks.hpp"
#include "core/problems/round.hpp"

namespace serrate::cpu {

void round(const Launch& launch, const RoundProblem& problem);
void apply_gate(const Launch& launch, const GateProblem& problem);
void zero_padding(const Launch& launch, const ZeroPaddingProblem& problem);

}  // namespace serrate::cpu
