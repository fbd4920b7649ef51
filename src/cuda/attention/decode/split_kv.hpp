// How the keys of sequences with few queries are split over the device. The host runs this code too, in tests.
//
// The sequences' steps of keys lie end to end on one line, and each team takes an equal share of it. A team has a warp
// for each pack of heads, so neighbouring warps read neighbouring memory. Only the first and the last sequence of a
// share can be cut, so a team leaves at most two KV chunks to merge, however long the sequences are.
#pragma once

#include "core/context.hpp"
#include "cuda/attention/common/layout.hpp"
#include "cuda/attention/common/score_kind.hpp"
#include "cuda/attention/common/work.hpp"

namespace serrate::cuda {

struct SplitTiles {
  int warps;   // In a block.
  int keys;    // In a step.
  int stages;  // Of each warp.
  int parts;   // Warps that share a pack of heads, each with a part of the columns.
};

// A block fits in what sm_86, sm_89 and sm_120 have. The multiprocessors of sm_90 and sm_100 hold two.
inline constexpr int kSplitSharedBytes = 96 * 1024;
inline constexpr int kMostSplitBlocks = 2;

inline int resident_split_blocks(const Context& context) {
  constexpr int kReservedBytes = 1024;  // By the driver, for each block.
  const auto fitting = static_cast<int>(context.shared_bytes_per_processor / (kSplitSharedBytes + kReservedBytes));
  return context.processors() * greater(lesser(fitting, kMostSplitBlocks), 1);
}

inline constexpr int kSplitPartWidth = 192;

inline int split_width(const AttentionProblem& problem) {
  const int dim = widest_head(problem);
  return dim <= 64 ? 64 : dim <= 128 ? 128 : dim <= kSliceWidth ? kSliceWidth : kMaxHeadDim;
}

constexpr SplitTiles split_tiles(int width, int element_bytes) {
  // The warps' sums of their scores take 6 KiB.
  if (width == kMaxHeadDim) return {3, 16, element_bytes == 1 ? 5 : 2, kMaxHeadDim / kSplitPartWidth};
  const int row_bytes = width * element_bytes;
  const int warps = row_bytes <= 256 ? 4 : 2;
  const int keys = row_bytes <= 128 ? 32 : 16;
  return {warps, keys, kSplitSharedBytes / (warps * 2 * keys * row_bytes), 1};
}

// Latent attention on Hopper: a block takes the place of a warp, with 64 rows.
inline constexpr int kLatentValueWidth = 512;
inline constexpr int kLatentKeys = 32;
inline constexpr int kLatentRows = 64;

// A sequence on the line. It starts where the one before ends.
struct alignas(16) LineEntry {
  int64_t end;
  int32_t queries;
  int32_t keys;
  int64_t first_query;
  int64_t first_key;

  SERRATE_HOST_DEVICE Sequence sequence() const { return {first_query, first_key, queries, queries, keys}; }
};

// A sequence that a team carries on with, after earlier teams.
struct CutSequence {
  int64_t first_query;
  int32_t sequence;
  int32_t queries;  // 0 if the team's share starts with a new sequence.
  int64_t begin;    // Its place on the line.
  int64_t end;
};

// The softmax of one row over some of its keys: their weights, relative to `row_max`, add up to `total`.
struct alignas(8) PartialSoftmax {
  float row_max;
  float total;
};

// What a team takes of one sequence.
struct KvChunk {
  KeyRange keys;
  bool has_start;
  bool has_end;
};

struct KeySplit {
  static constexpr int kLeastShare = 4;
  static constexpr int kRows = 16;

  int32_t most_queries = 0;  // Of a sequence that is split; 0 if none is.
  int32_t pack_shift = 0;    // Row r of a warp is query r >> pack_shift, of head r & (2^pack_shift - 1) of its pack.
  int32_t pack_heads = 0;
  int32_t group_packs = 0;  // For each key head.
  int32_t packs = 0;
  int32_t teams = 0;
  int32_t step_keys = 0;
  // A sequence costs this many steps more, for its queries and results. It also gives one without keys a place.
  int32_t start_steps = 1;
  bool on_hopper = false;
  LineEntry* line = nullptr;           // With every sequence, even those that take no room.
  CutSequence* cuts = nullptr;         // Of each team.
  PartialSoftmax* partials = nullptr;  // Of each row of the KV chunks.
  float* sums = nullptr;               // The same, times value_dim.

  SERRATE_HOST_DEVICE explicit operator bool() const { return most_queries > 0; }

  SERRATE_HOST_DEVICE int32_t cost(const AttentionProblem& problem, const Sequence& sequence) const {
    if (sequence.queries == 0 || sequence.queries > most_queries) return 0;
    const KeyRange keys = seen_keys(problem, sequence);
    return start_steps + ceil_div(greater(keys.end - keys.begin, 0), step_keys);
  }

  SERRATE_HOST_DEVICE int64_t share(int64_t total) const {
    return greater<int64_t>(ceil_div<int64_t>(total, teams), kLeastShare);
  }

  // The part of a sequence from `from` to `to`, which count from the start of its place on the line.
  SERRATE_HOST_DEVICE KvChunk kv_chunk(const AttentionProblem& problem, const Sequence& sequence, int32_t from,
                                       int32_t to) const {
    const KeyRange keys = seen_keys(problem, sequence);
    const auto key_at = [&](int32_t step) { return keys.begin + greater(step - start_steps, 0) * step_keys; };
    return {{key_at(from), lesser(key_at(to), keys.end)}, from == 0, to == cost(problem, sequence)};
  }

  // Where a row of a team's KV chunk is kept. The KV chunk that starts its sequence is the last of the share.
  SERRATE_HOST_DEVICE int64_t kv_chunk_row(int32_t heads, int32_t team, bool has_start, int32_t query,
                                           int32_t head) const {
    return (int64_t{2 * team + (has_start ? 1 : 0)} * most_queries + query) * heads + head;
  }
  int64_t kv_chunk_rows(int32_t heads) const { return teams > 1 ? kv_chunk_row(heads, teams, false, 0, 0) : 0; }
};

// Whether the shapes allow few queries over many keys. Nothing here may depend on an address.
inline bool may_split(const AttentionProblem& problem) {
  constexpr int64_t kLeastKeysPerQuery = 4;
  constexpr int64_t kLeastKeysPerSequence = 128;
  // Where a sequence is cut depends on the rest of the batch.
  if (problem.batch_invariant || problem.dropout || problem.dtype == DType::kFloat32) return false;
  const int64_t queries = total_rows(problem.query_side, problem.batch);
  const int64_t keys = total_rows(problem.key_side, problem.batch);
  if (problem.batch == 0 || queries == 0) return false;
  return problem.cache || (keys / kLeastKeysPerQuery >= queries && keys / kLeastKeysPerSequence >= problem.batch);
}

// Whether the Hopper kernel can take the split, if the values turn out to be the keys' first columns. A lane's two rows
// are then of different heads, and its blocks of keys start on whole pages.
inline bool may_split_on_hopper(const AttentionProblem& problem) {
  return is_wide(problem) && problem.value_dim <= kLatentValueWidth && problem.group_size() % KeySplit::kRows == 0 &&
         !problem.cache.is_float8 && !shapes_scores(problem) && problem.window_left == kNoWindow;
}

// All but the addresses.
inline KeySplit choose_split(const Context& context, const AttentionProblem& problem, bool on_hopper = false) {
  if (!may_split(problem) || problem.hstu) return {};
  const SplitTiles tiles = split_tiles(split_width(problem), size_of(problem.key_dtype()));
  const int group = problem.group_size();
  KeySplit split{.start_steps = on_hopper ? 4 : 1, .on_hopper = on_hopper};
  split.pack_heads =
      on_hopper ? lesser(group & -group, kLatentRows) : ceil_div(group, ceil_div(group, 1 << kMaxPackShift));
  split.group_packs = ceil_div(group, split.pack_heads);
  while (1 << split.pack_shift < split.pack_heads) ++split.pack_shift;
  const int rows = on_hopper ? kLatentRows : KeySplit::kRows;
  split.most_queries = static_cast<int32_t>(lesser<int64_t>(rows >> split.pack_shift, problem.query_side.rows));
  split.packs = split.group_packs * problem.kv_heads;
  split.step_keys = on_hopper ? kLatentKeys : tiles.keys;
  const int64_t most_steps =
      total_rows(problem.key_side, problem.batch) / split.step_keys + problem.batch * (1 + split.start_steps);
  const int resident_packs =
      on_hopper ? context.processors() : resident_split_blocks(context) * tiles.warps / tiles.parts;
  split.teams = static_cast<int32_t>(
      lesser<int64_t>(greater(resident_packs / split.packs, 1), ceil_div<int64_t>(most_steps, KeySplit::kLeastShare)));
  return split;
}

}  // namespace serrate::cuda
