#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/norm.hpp"

namespace serrate::cpu {

NormPlan plan_norm(const Context& context, const NormRows& problem, Arena& arena);
void norm(const Launch& launch, const NormProblem& problem, const NormPlan& plan);

NormPlan plan_norm_backward(const Context& context, const NormBackwardProblem& problem, Arena& arena);
void norm_backward(const Launch& launch, const NormBackwardProblem& problem, const NormPlan& plan);

}  // namespace serrate::cpu
