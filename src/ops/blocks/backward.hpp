// The backward passes of the fused blocks. In their forward problems, the block's `out` is the gradient of x.
#pragma once

#include <functional>
#include <vector>

#include "ops/attention/backward.hpp"
#include "ops/blocks/forward.hpp"

namespace serrate {

struct FrameGradients {
  StridedRows grad_out;
  NormParameter norm_scale, norm_bias;
};

struct ProductGradients {
  bool has_weight = false;
  bool is_in_out = false;  // The order of the axes of `weight`.
  OutputRows weight;
  NormParameter bias;
};

struct FusedAttentionBackwardProblem {
  FusedAttentionProblem forward;
  FrameGradients frame;
  ProductGradients qkv, projection;
  AttentionBackwardProblem attention;  // Its options and the caller's tensors. The plan adds the rest.
};

struct FusedFeedforwardBackwardProblem {
  FusedFeedforwardProblem forward;
  FrameGradients frame;
  ProductGradients up, gate, down;
};

// Those of both passes, which share their struct.
Outputs outputs_of(const serrate_fused_attention_args& args);
Outputs outputs_of(const serrate_fused_feedforward_args& args);

FusedAttentionBackwardProblem check_fused_attention_backward(Operands& operands,
                                                             const serrate_fused_attention_args& args);
FusedFeedforwardBackwardProblem check_fused_feedforward_backward(Operands& operands,
                                                                 const serrate_fused_feedforward_args& args);

// The steps, in order.
using BlockBackwardPlan = std::vector<std::function<void(const Launch&)>>;

BlockBackwardPlan plan(const Context& context, const FusedAttentionBackwardProblem& problem, Arena& arena);
BlockBackwardPlan plan(const Context& context, const FusedFeedforwardBackwardProblem& problem, Arena& arena);

template <class Problem>
void run(const Launch& launch, const Problem& /*problem*/, const BlockBackwardPlan& plan) {
  for (const auto& step : plan) step(launch);
}

}  // namespace serrate
