// The backward pass of attention's softmax, on a tile of scores.
#pragma once

#include "cpu/attention/online_softmax.hpp"

namespace serrate::cpu {

// What the backward pass needs of each query.
struct SavedSoftmax {
  alignas(64) float shift[kTileQueries];  // Taken off the scores first: 0, or their maximum if the lse was coarse.
  float lse[kTileQueries];    // Of the shifted scores; +inf for a row that sees no key, whose weights are then 0.
  float delta[kTileQueries];  // The sum of weight * gradient over the row, less the gradient of lse.
};

// The arrays are laid out like the scores.
struct SoftmaxBackward {
  float* gradients = nullptr;      // Of the weights before dropout. They become those of the scores, times `scale`.
  const float* factors = nullptr;  // Optional, from dropout_factors().
  const float* capped = nullptr;   // Optional, from cap_scores(): the gradients then pass through the cap too.
  float cap = 1;
  float scale = 1;
};

// Also turns the scores into their weights after dropout.
void softmax_backward_step(const Scores& scores, const SavedSoftmax& saved, const SoftmaxBackward& step);

}  // namespace serrate::cpu
