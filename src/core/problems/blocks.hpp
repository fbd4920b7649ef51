// The small steps of the fused blocks that are no operation of their own.
#pragma once

#include "core/math/activation.hpp"
#include "core/problems/attention.hpp"
#include "core/problems/norm.hpp"
#include "core/problems/serving.hpp"

namespace serrate {

inline constexpr int64_t kFusedAttentionTag = tag("fus_attn");

// The middle of a feed-forward block: result = dropout(activation(values) * factors). Backward, `result` holds its own
// gradient, and the other two are replaced by theirs. All are in the workspace, whose arrays are aligned and padded to
// whole vectors.
struct InnerProblem {
  DType dtype = DType::kNone;
  int64_t count = 0;
  Activation activation = Activation::kNone;
  Dropout dropout;
  void* values = nullptr;
  void* factors = nullptr;  // Null without a gate.
  void* result = nullptr;   // Forward, it may be either of the others.
  bool is_backward = false;
};

// The derivative of an activation.
SERRATE_HOST_DEVICE float slope_of(Activation activation, float x) {
  if (activation == Activation::kNone) return 1;
  if (activation == Activation::kRelu) return x > 0 ? 1 : 0;
  x = x > 80 ? 80 : x < -80 ? -80 : x;  // Every slope is 0 or 1 out there, and powers of x stay finite.
  if (activation == Activation::kGelu) return 0.5F * erfcf(-0.707106781F * x) + 0.39894228F * x * expf(-0.5F * x * x);
  // The others are x * sigmoid(u).
  const float linear = activation == Activation::kSilu ? 1 : activations::kTanhLinear;
  const float cubic = activation == Activation::kSilu ? 0 : activations::kTanhCubic * x * x;
  const float sigmoid = 1 / (1 + expf(-x * (linear + cubic)));
  return sigmoid * (1 + x * (1 - sigmoid) * (linear + 3 * cubic));
}

// Sums the rows of a dense array, in parts that depend on their number alone. Without `sums` it does nothing.
struct ColumnSumProblem {
  DType dtype = DType::kNone;
  int64_t rows = 0;
  int64_t width = 0;
  const void* values = nullptr;
  NormParameter sums;

  int64_t parts() const { return lesser<int64_t>(rows / 64 + 1, 256); }
  int64_t first_row(int64_t part) const { return lesser(part * ceil_div(rows, parts()), rows); }
};

// Writes zeros to the rows of `out` that belong to no sequence.
struct ZeroPaddingProblem {
  AttentionSide side;
  int64_t batch = 0;
  int64_t rows = 0;
  int64_t width = 0;
  StridedRows out;

  SERRATE_HOST_DEVICE bool is_padding(int64_t row) const { return token_at(side, batch, row).is_padding; }
};

}  // namespace serrate
