// Attention's steps on a tile of scores. A key is a row and a query a column, so no step adds across a vector.
#pragma once

#include <cstdint>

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

}  // namespace serrate::cpu
