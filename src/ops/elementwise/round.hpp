#pragma once

#include "core/problems/round.hpp"
#include "ops/common/operands.hpp"
#include "serrate/round.h"

namespace serrate {

RoundProblem check_round(Operands& operands, const serrate_round_args& args);
Outputs outputs_of(const serrate_round_args& args);
void run(const Launch& launch, const RoundProblem& problem, NoPlan);

}  // namespace serrate
