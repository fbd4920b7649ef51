#pragma once

#include "core/problems/attention_backward.hpp"
#include "cpu/attention/forward.hpp"

namespace serrate::cpu {

struct RecomputedRow;

struct AttentionBackwardPlan {
  ScheduledSequence* sequences = nullptr;
  PerThread<float> scratch;
  float* key_sums = nullptr;            // For 16-bit types: grad_k and grad_v of long sequences, while they are summed.
  RecomputedRow* recomputed = nullptr;  // For a softmax: [heads, rows of q].
  double* table_sums = nullptr;         // For HSTU: each part's sums for the position bias, and then for the time bias.
};

AttentionBackwardPlan plan_attention_backward(const Context& context, const AttentionBackwardProblem& problem,
                                              Arena& arena);
void attention_backward(const Launch& launch, const AttentionBackwardProblem& problem,
                        const AttentionBackwardPlan& plan);

}  // namespace serrate::cpu
