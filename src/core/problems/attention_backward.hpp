// A validated call of attention's backward pass. For one sequence and head, with s the whole scores:
//
//   P = exp(s - lse), or 0 in a row whose lse is -inf       M = the dropout mask times its scale
//   delta = rowsum(dO * O) - grad_lse                       dV = (P * M)^T dO
//   dS = P * (M * (dO V^T) - delta), each term's gradient   grad_sink = -sum of exp(sink - lse) * delta
//   dZ = dS * scale, times 1 - tanh^2 under a cap           dQ = dZ K, and dK = dZ^T Q
#pragma once

#include "core/problems/attention.hpp"

namespace serrate {

inline constexpr int64_t kAttentionBackwardTag = tag("attn_bwd");

// The gradient of a ScoreTerm, indexed like the term but by its own strides. An axis of stride 0 is summed over.
struct TermGradient {
  float* data = nullptr;
  int64_t elements = 0;  // They are contiguous, and all must be written. 0 when the gradient is not wanted.
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  SERRATE_HOST_DEVICE explicit operator bool() const { return elements != 0; }
};

struct AttentionBackwardProblem {
  AttentionProblem forward;  // Its out and lse are inputs here.
  HeadRows grad_out, grad_q, grad_k, grad_v;
  HeadRows grad_lse;  // Its data is null when there is none.
  TermGradient grad_bias, grad_block_bias, grad_relative_bias, grad_sinks;
  bool deterministic = false;
};

}  // namespace serrate
