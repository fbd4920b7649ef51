// What a suite of the backward pass needs: check_backward({.queries = {3, 70}}) runs a case on every back end.
#pragma once

#include "attention/check.hpp"
#include "attention_backward/reference.hpp"
#include "serrate/attention_backward.h"

// A call names only the fields that differ from their defaults.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace attention_tests {

struct BackwardCall {
  BackwardCall(const Backend& backend, const Inputs& inputs, const BackwardReference& reference);

  Outcome run() const;
  Gradients result() const;
  // Overwrites the inputs with others of the same shapes, and poisons the outputs.
  void load(const Inputs& inputs, const BackwardReference& reference) const;

  Call forward;  // It holds the inputs, and out and lse.
  DeviceTensor grad_out, grad_lse;
  std::array<DeviceTensor, kGradients> gradients;
  serrate_attention_backward_args args{};
};

// Each element is within its slack, and the largest error of a large enough result is near a plain implementation's.
Verdict matches(const Gradients& found, const Inputs& inputs, const BackwardReference& reference);

void check(const BackwardCall& call, const Inputs& inputs, const BackwardReference& reference);
void check_backward(const Case& c, const Backward& options = {});
// Adding a million to all the scores of a row must change no gradient. The case has no bias, cap or slopes.
void check_raised_scores(Case c, const Backward& options = {});
void check_random_backward(uint64_t seed);
// In each type, and with a small and a large tuned head size: every family of kernels.
void check_backward_variants(Case c, const Backward& options = {});

}  // namespace attention_tests
