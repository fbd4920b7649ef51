#pragma once

#include "core/problems/round.hpp"
#include "ops/common/operands.hpp"
#include "serrate/round.h"

namespace serrate {

RoundProblem check_round(Operands& operands, const serrate_round_args& args);
Outputs outputs_of(const serrate_round_args& args);

struct RoundPlan {};

inline RoundPlan plan(const Context&, const RoundProblem&, Arena&) { return {}; }
void run(const Launch& launch, const RoundProblem& problem, const RoundPlan& plan);

}  // namespace serrate
