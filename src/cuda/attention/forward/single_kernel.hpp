// Whether a call is small enough for the Hopper kernel to run alone. That saves about 5 microseconds, but gives up the
// short kernel and the balance of a shared work list. The host knows only the mean length.
#pragma once

#include "cuda/attention/common/layout.hpp"
#include "cuda/attention/forward/tiles.hpp"

namespace serrate::cuda {

// The most items that `sequences` of a call can have, whatever their lengths.
inline int64_t most_items(const AttentionSide& side, const Tiling& tiling, int64_t sequences) {
  const int64_t item_queries = int64_t{tiling.q_tile_queries} * tiling.item_q_tiles;
  const int64_t tiles = side.is_packed ? (side.rows + sequences * (item_queries - 1)) / item_queries
                                       : sequences * ceil_div(side.rows, item_queries);
  return tiles * tiling.packs;
}

// A large batch with a low mean may still be mostly long sequences, and only the widest heads gain enough on the short
// ones to risk that. Long blocks of keys lose along a mask's edge what they gain elsewhere.
inline Lengths likely_lengths(const AttentionProblem& problem) {
  constexpr int64_t kSmallBatchRows = 8192, kLongMean = 2048;
  if (problem.batch_invariant || has_spare_offsets(problem)) return Lengths::kAny;
  const int64_t keys = total_rows(problem.key_side, problem.batch);
  const int64_t rows = greater(total_rows(problem.query_side, problem.batch), keys);
  const int64_t short_mean = rows <= kSmallBatchRows ? 128 : tile_width(problem) == 256 ? 64 : 0;
  if (rows <= short_mean * problem.batch) return Lengths::kShort;
  const bool sees_all = problem.window_left == kNoWindow && problem.window_right == kNoWindow;
  const bool are_counted = !problem.cache && !problem.key_side.lengths;
  return sees_all && are_counted && keys >= kLongMean * problem.batch ? Lengths::kLong : Lengths::kAny;
}

// The Q tiles in each item of a single-kernel call, or 0 if the call is better with two.
inline int single_kernel_q_tiles(const AttentionProblem& problem, Tiling tiling, int processors) {
  constexpr int64_t kShortMean = 20;
  constexpr double kLikelyProducts = 0x1p25;  // For each multiprocessor: about 35 microseconds.
  constexpr double kSingleProducts = 0x1p28;
  constexpr double kWorstProducts = 0x1p29;
  // Which kernel takes a sequence would depend on the rest of the batch.
  if (problem.batch_invariant || problem.cache || problem.batch == 0 || problem.batch > kSingleKernelSequences)
    return 0;
  const int64_t queries = total_rows(problem.query_side, problem.batch);
  const int64_t keys = total_rows(problem.key_side, problem.batch);
  const int64_t mean_q_tiles =
      tiling.q_tiles(static_cast<int32_t>(lesser<int64_t>(queries / problem.batch, kMaxSequenceLength)));
  const auto likely_items = [&](int64_t q_tiles) {
    return problem.batch * ceil_div(mean_q_tiles, q_tiles) * tiling.packs;
  };
  if (greater(queries, keys) <= kShortMean * problem.batch) {
    const bool all_are_short = greater(problem.query_side.rows, problem.key_side.rows) <= tiling.short_limit;
    if (all_are_short || likely_items(1) > processors) return 0;
  }
  // One sequence's items fall steadily in cost, and are dealt well. Under a causal mask, those of several do not, nor
  // those of heads that are taken in sections.
  const bool is_causal = problem.window_right != kNoWindow && problem.window_left == kNoWindow;
  const double for_each_key =
      static_cast<double>(queries) * problem.heads * greater(tile_width(problem), 64) / processors;
  const double likely = for_each_key * static_cast<double>(keys) / static_cast<double>(problem.batch);
  if (likely > (problem.batch == 1 ? kSingleProducts : kLikelyProducts)) return 0;
  if (is_causal && for_each_key * static_cast<double>(problem.key_side.rows) > kWorstProducts) return 0;
  if (is_causal && problem.batch == 1 && keys * problem.kv_heads > tiling.cached_keys) return 0;
  // Smaller items, until there is one for every multiprocessor, or a costly one and a cheap one.
  const int64_t room = (is_causal && problem.batch == 1 ? 2 : 1) * int64_t{processors};
  int q_tiles = tiling.item_q_tiles;
  while (q_tiles > 1 && likely_items(q_tiles - 1) <= room) --q_tiles;
  tiling.item_q_tiles = q_tiles;
  const bool fits = most_items(problem.query_side, tiling, problem.batch) <= int64_t{kHopperItemSlots - 1} * processors;
  return fits ? q_tiles : 0;
}

}  // namespace serrate::cuda
