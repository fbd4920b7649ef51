// Attention's steps on a tile of scores: the terms, the online softmax or HSTU's SiLU, their backward passes, and
// dropout. A key is a row and a query a column, so no step adds across a vector.
#pragma once

#include <cstdint>

#include "core/math/dropout.hpp"
#include "cpu/gemm/tile_product.hpp"
#include "cpu/simd/instruction_set.hpp"

namespace serrate::cpu {

inline constexpr int64_t kTileQueries = kPanelColumns;
// A head's queries may start at any column, and are read and written as whole vectors from there.
inline constexpr int64_t kScoreStride = kTileQueries + kMaxLanes;

// The rows are kScoreStride apart.
struct Scores {
  float* data = nullptr;
  int64_t keys = 0;
  int64_t queries = 0;
};

// One entry for each query.
struct SoftmaxState {
  alignas(64) float max[kTileQueries];  // Of the scores so far.
  float sum[kTileQueries];              // Of e^(score - max).
  float rescale[kTileQueries];          // What the last step's new maximum multiplies earlier results by.
  float inverse[kTileQueries];          // 1 / sum, or 0 if no key was seen.
};

// score = cap * tanh(score / cap)
void cap_scores(const Scores& scores, float cap);

// Adds `terms`: float rows, readable up to whole vectors. -inf hides a key, whatever its score.
// In a mask, 0 hides a key and any other value leaves it alone.
void add_to_scores(const Scores& scores, const Matrix& terms, bool is_mask);

// Turns the scores into weights e^(score - max), and brings the state up to date.
void softmax_step(const Scores& scores, SoftmaxState& state);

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

// The two ranges of keys that each query sees under HSTU's mask.
struct SeenKeys {
  alignas(64) int32_t history_begin[kTileQueries];
  int32_t history_end[kTileQueries];
  int32_t targets_begin[kTileQueries];
  int32_t targets_end[kTileQueries];
};

struct SiluStep {
  int32_t first_key = 0;
  float alpha = 1;
  // Optional, laid out like the scores: the gradients of the weights. They become those of the scores.
  float* gradients = nullptr;
  float scale = 1;
};

// Turns the scores into HSTU's weights, scale * silu(alpha * score), and the hidden ones into zeros.
void silu_step(const Scores& scores, const SeenKeys& seen, const SiluStep& step);

// Where a tile of scores starts. The query and the key count within the sequence.
struct ScorePlace {
  int64_t sequence = 0;
  int32_t head = 0;
  int32_t query = 0;
  int32_t key = 0;
};

// Sets what dropout multiplies each weight by: 0 or its scale.
void dropout_factors(const Scores& factors, const Dropout& dropout, const ScorePlace& place);

// `factors` is laid out like the scores.
void multiply_scores(const Scores& scores, const float* factors);

}  // namespace serrate::cpu
