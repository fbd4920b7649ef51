// A validated call of attention's backward pass. For one sequence and head, with s the whole scores:
//
//   P = exp(s - lse), or 0 in a row whose lse is -inf       M = the dropout mask times its scale
//   delta = rowsum(dO * O) - grad_lse                       dV = (P * M)^T dO
//   dS = P * (M * (dO V^T) - delta), each term's gradient   grad_sink = -sum of exp(sink - lse) * delta
//   dZ = dS * scale, times 1 - tanh^2 under a cap           dQ = dZ K, and dK = dZ^T Q
//
// A large lse is too coarse for that: in float32, -1e9 + log(keys) is -1e9. For such a row a back end recomputes the
// statistics from the very scores that it then differentiates: their maximum, the lse of what is left of them, and
// delta as rowsum(P * M * (dO V^T)) - grad_lse, which cancels exactly where one key has all the weight.
//
// HSTU reads neither out nor lse. With g = sigmoid(s), and zeros for the hidden pairs:
//
//   dV = out_scale * (s * g)^T dO      dZ = (dO V^T) * g * (1 + s * (1 - g)) * out_scale * scale, each table's gradient
#pragma once

#include <cmath>

#include "core/problems/attention.hpp"

namespace serrate {

inline constexpr int64_t kAttentionBackwardTag = tag("attn_bwd");
inline constexpr int64_t kHstuBackwardTag = tag("hstu_bwd");

// Whether the rounding of a row's lse would show beside that of weights of this type.
SERRATE_HOST_DEVICE bool is_coarse(float lse, DType dtype) {
  const float least = dtype == DType::kFloat32 ? 0x1p5F : dtype == DType::kFloat16 ? 0x1p10F : 0x1p13F;
  return fabsf(lse) >= least && fabsf(lse) < INFINITY;
}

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
  TermGradient grad_time_bias;  // Of forward.hstu.
  bool deterministic = false;
};

}  // namespace serrate
