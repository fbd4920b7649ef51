// How attention is cut into items of work. The host runs this code too, in tests.
#pragma once

#include <cstdint>

#include "core/problems/attention.hpp"
#include "cuda/ptx/divisor.hpp"

namespace serrate::cuda {

inline constexpr int kMaxPackShift = 3;  // A lane's two rows are 8 apart, and must belong to one head.

// An item is a few Q tiles of one sequence. A Q tile is a run of queries for a pack of neighbouring heads that share a
// key head: its row r is query r >> pack_shift of head r & (pack - 1).
struct Tiling {
  int32_t short_limit = 0;  // A sequence with no more queries and keys than this goes to the short kernel.
  int32_t pack_shift = 0;
  Divisor q_tile_queries;
  Divisor item_q_tiles;
  int32_t cached_keys = 0;    // Keys, times key heads, that should stay in L2 while their items run.
  int32_t split_queries = 0;  // A sequence with no more queries than this goes to the split kernel.
  Divisor heads;
  Divisor packs;
  Divisor group_size;

  void pack_heads(const AttentionProblem& problem, int32_t shift) {
    pack_shift = shift;
    heads = problem.heads;
    packs = problem.heads >> shift;
    group_size = problem.group_size();
  }

  SERRATE_HOST_DEVICE bool is_short(const Sequence& sequence) const {
    return sequence.queries <= short_limit && sequence.keys <= short_limit;
  }
  SERRATE_HOST_DEVICE bool is_long(const Sequence& sequence) const {
    return sequence.queries > split_queries && !is_short(sequence);
  }
  SERRATE_HOST_DEVICE uint32_t q_tiles(int32_t queries) const { return q_tile_queries.divide_up(queries); }
  // Items for each pack of heads.
  SERRATE_HOST_DEVICE uint32_t items(int32_t queries) const { return item_q_tiles.divide_up(q_tiles(queries)); }
};

// A long sequence. Its items are numbered from the end of the entry before it up to `items_end`.
struct alignas(16) WorkEntry {
  int64_t first_query;
  int64_t first_key;
  int32_t sequence;
  int32_t queries;
  int32_t keys;
  uint32_t items_end;
};

SERRATE_HOST_DEVICE WorkEntry entry_of(int32_t index, const Sequence& sequence) {
  return {sequence.first_query, sequence.first_key, index, sequence.queries, sequence.keys, 0};
}

// Entries follow this header, costliest first.
struct WorkList {
  uint32_t next_item;
  uint32_t items;
  uint32_t entries;
};

struct WorkItem {
  WorkEntry entry;
  int32_t head;     // The first of its pack.
  int32_t query;    // The first, within the sequence.
  int32_t q_tiles;  // 0 marks the end of the work.
};

// Within a sequence, items go through sections of heads whose keys fit in L2, and within a section from the last
// queries to the first, as those see the most keys under a causal mask.
SERRATE_HOST_DEVICE WorkItem decode_item(const AttentionProblem& problem, const Tiling& tiling, const WorkEntry& entry,
                                         uint32_t number) {
  const uint32_t packs = tiling.packs;
  const uint32_t q_tiles = tiling.q_tiles(entry.queries);
  const uint32_t tiles = tiling.item_q_tiles.divide_up(q_tiles);
  const uint32_t index = number - (entry.items_end - tiles * packs);
  uint32_t from_last = tiling.packs.divide(index);
  uint32_t pack = index - from_last * packs;
  if (static_cast<int64_t>(entry.keys) * problem.kv_heads > tiling.cached_keys) {
    const uint32_t section = greater(tiling.cached_keys / entry.keys, 1) * (tiling.group_size >> tiling.pack_shift);
    const uint32_t first_pack = index / (section * tiles) * section;
    const uint32_t width = lesser(section, packs - first_pack);
    from_last = (index - first_pack * tiles) / width;
    pack = first_pack + (index - first_pack * tiles) % width;
  }
  const uint32_t tile = tiles - 1 - from_last;
  // Q tiles are dealt evenly, so that no item is left with one Q tile for a whole pass over the keys.
  uint32_t least = tiling.item_q_tiles;
  while (least * tiles > q_tiles) --least;
  const uint32_t larger = q_tiles - least * tiles;
  return {entry, static_cast<int32_t>(pack << tiling.pack_shift),
          static_cast<int32_t>((tile * least + lesser(tile, larger)) * tiling.q_tile_queries),
          static_cast<int32_t>(least + (tile < larger ? 1 : 0))};
}

// The keys that some of `count` queries from `query` on can see, and those that all of them can.
struct VisibleKeys {
  KeyRange to_some;
  KeyRange to_all;
};

SERRATE_HOST_DEVICE VisibleKeys visible_keys(const AttentionProblem& problem, int32_t queries, int32_t keys,
                                             int32_t query, int32_t count) {
  const int32_t first = query + problem.diagonal(queries, keys);
  const int32_t last = first + greater(lesser(count, queries - query) - 1, 0);
  return {{problem.first_visible(first), problem.end_visible(last, keys)},
          {problem.first_visible(last), problem.end_visible(first, keys)}};
}

}  // namespace serrate::cuda
