// The terms that attention adds to a tile of scores, forward and backward.
#pragma once

#include "cpu/attention/forward_tile.hpp"

namespace serrate::cpu {

inline constexpr int32_t kTileKeys = 96;

float element_of(const ScoreTerm& term, int64_t batch, int64_t head, int64_t column = 0);

// Adds the biases and ALiBi, and hides what lies outside the window. `scores` are those of query head `head` for the
// keys from `key` on. `staging` has room for kTileKeys rows of scores.
void add_score_terms(const AttentionProblem& problem, const AttentionTile& tile, int32_t head, int32_t key,
                     const Scores& scores, float* staging);

}  // namespace serrate::cpu
