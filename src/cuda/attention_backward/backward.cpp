#include "cuda/attention_backward/backward.hpp"

#include "core/require.hpp"

namespace serrate::cuda {

AttentionBackwardPlan plan_attention_backward(const Context& /*context*/, const AttentionBackwardProblem& /*problem*/,
                                              Arena& /*arena*/) {
  fail(SERRATE_ERROR_UNSUPPORTED, "the CUDA back end has no backward pass of attention; use a CPU context");
}

void attention_backward(const Launch& /*launch*/, const AttentionBackwardProblem& /*problem*/,
                        const AttentionBackwardPlan& /*plan*/) {
  fail(SERRATE_ERROR_INTERNAL, "attention's backward pass was run without a plan");
}

}  // namespace serrate::cuda
