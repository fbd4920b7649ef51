#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/attention.hpp"

namespace serrate::cpu {

struct AttentionPlan {};

AttentionPlan plan_attention(const Context& context, const AttentionProblem& problem, Arena& arena);
void attention(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan);

}  // namespace serrate::cpu
