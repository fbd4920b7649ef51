#pragma once

#include "core/problems/attention_backward.hpp"
#include "cpu/attention_backward.hpp"
#include "cuda/attention_backward/backward.hpp"
#include "ops/operands.hpp"
#include "serrate/attention_backward.h"

namespace serrate {

AttentionBackwardProblem check_attention_backward(Operands& operands, const serrate_attention_backward_args& args);

// The gradient of a bias that broadcasts to [batch, heads, queries, keys]. Either may be absent.
TermGradient check_bias_gradient(const Tensor& gradient, const Tensor& bias);

// The carved workspace of whichever back end the context has.
struct AttentionBackwardPlan {
  cpu::AttentionBackwardPlan cpu;
  cuda::AttentionBackwardPlan cuda;
};

AttentionBackwardPlan plan(const Context& context, const AttentionBackwardProblem& problem, Arena& arena);
void run(const Launch& launch, const AttentionBackwardProblem& problem, const AttentionBackwardPlan& plan);

}  // namespace serrate
