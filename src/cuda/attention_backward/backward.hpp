#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/attention_backward.hpp"

namespace serrate::cuda {

struct AttentionBackwardPlan {};

AttentionBackwardPlan plan_attention_backward(const Context& context, const AttentionBackwardProblem& problem,
                                              Arena& arena);
void attention_backward(const Launch& launch, const AttentionBackwardProblem& problem,
                        const AttentionBackwardPlan& plan);

}  // namespace serrate::cuda
