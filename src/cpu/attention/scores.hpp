// The keys that a tile of queries sees and the terms that are added to its scores, forward and backward.
#pragma once

#include <array>

#include "cpu/attention/forward_tile.hpp"

namespace serrate::cpu {

inline constexpr int32_t kTileKeys = 96;

float element_of(const ScoreTerm& term, int64_t batch, int64_t head, int64_t column = 0);

// HSTU adds its biases before it scales.
inline float product_scale(const AttentionProblem& problem) { return problem.hstu ? 1 : problem.scale; }

// The keys that some query of the tile sees, in rising order. Only HSTU has a second range.
std::array<PositionRange, 2> keys_of_tile(const AttentionProblem& problem, const AttentionTile& tile);

// The other way: the positions that see some key in [first, end). They may reach beyond the sequence's queries.
std::array<PositionRange, 3> queries_of_keys(const AttentionProblem& problem, int64_t batch, const Sequence& sequence,
                                             int32_t first, int32_t end);

// Sets HSTU's mask for every column of the tile.
void set_seen_keys(const AttentionProblem& problem, const AttentionTile& tile, SeenKeys& seen);

// Calls body(place in a block of scores, entry of the time bias) for the tile's queries and `keys` keys from `key` on.
template <class Body>
void for_each_time_bucket(const HstuTerms& hstu, const AttentionTile& tile, int32_t key, int64_t keys,
                          const Body& body) {
  int64_t query_times[kTileQueries];
  for (int32_t i = 0; i < tile.queries; ++i) query_times[i] = hstu.query_time(tile.sequence, tile.first_query + i);
  for (int64_t j = 0; j < keys; ++j) {
    const int64_t time = hstu.key_times[tile.sequence.first_key + key + j];
    for (int32_t i = 0; i < tile.queries; ++i) {
      body(j * kScoreStride + i, lesser(time_bucket(time_distance(query_times[i], time)), hstu.last_bucket));
    }
  }
}

// Adds the biases and ALiBi, and hides what lies outside the window. `scores` are those of query head `head` for the
// keys from `key` on. `staging` has room for kTileKeys rows of scores.
void add_score_terms(const AttentionProblem& problem, const AttentionTile& tile, int32_t head, int32_t key,
                     const Scores& scores, float* staging);

}  // namespace serrate::cpu
