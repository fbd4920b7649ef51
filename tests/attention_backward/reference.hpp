// The gradients of attention, a row at a time. It shares no code with the library.
#pragma once

#include <array>

#include "attention/reference.hpp"

namespace attention_tests {

// What a backward call has beyond its forward Case.
struct Backward {
  bool grad_lse = false;
  bool deterministic = false;
  bool term_gradients = true;  // Of every bias that is not bool, and of the sinks.
};

enum Gradient { kGradQ, kGradK, kGradV, kGradBias, kGradBlockBias, kGradRelativeBias, kGradSinks, kGradients };
inline constexpr const char* kGradientNames[kGradients] = {
    "grad_q", "grad_k", "grad_v", "grad_bias", "grad_block_bias", "grad_relative_bias", "grad_sinks"};

// Those that are not wanted are absent.
using Gradients = std::array<Array, kGradients>;

struct BackwardReference {
  BackwardReference(const Inputs& inputs, const Backward& backward);

  Backward options;
  // The call's other inputs. `out` and `lse` are the exact results, rounded. All have the case's padding.
  Array out, lse, grad_out, grad_lse;
  Gradients exact;
  Gradients plain;  // From an implementation that stores each step in q's type.
  Gradients slack;  // The most that rounding can move each element, given float32 sums and operands of q's type.
};

}  // namespace attention_tests
