// What a bias that all heads share does to each tile of queries. A mask hides most keys or leaves them alone, so the
// Hopper kernels skip the first kind, and do not read it for the second. The host runs this code too, in tests.
#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "cuda/attention/common/work.hpp"

namespace serrate::cuda {

struct MaskRange {
  KeyRange shown;      // The bias hides every other key from the whole tile.
  KeyRange unchanged;  // It is 0 or true here. The range has no end if it reaches the sequence's.

  // Of a bias that may show and change any key.
  SERRATE_HOST_DEVICE static MaskRange any() { return {{0, kNoWindow}, {}}; }

  // Whether the two ranges say all that the bias does, as under padding.
  SERRATE_HOST_DEVICE bool is_band() const { return unchanged.begin <= shown.begin && unchanged.end >= shown.end; }

  SERRATE_HOST_DEVICE bool leaves_alone(int32_t key, int32_t count) const {
    return key >= unchanged.begin && key + count <= unchanged.end;
  }
};

SERRATE_HOST_DEVICE KeyRange overlap(KeyRange a, KeyRange b) {
  return {greater(a.begin, b.begin), lesser(a.end, b.end)};
}

struct MaskRanges {
  static constexpr int32_t kQueries = 64;

  MaskRange* tiles = nullptr;
  int32_t batch_tiles = 0;  // From one sequence's tiles to the next one's, beyond what its first row adds.
  bool has_rows = false;    // Otherwise all of a sequence's tiles share one range.

  SERRATE_HOST_DEVICE explicit operator bool() const { return tiles != nullptr; }

  SERRATE_HOST_DEVICE int64_t index(int64_t sequence, int64_t first_query, int32_t query) const {
    return sequence * batch_tiles + (has_rows ? first_query / kQueries + query / kQueries : 0);
  }

  // No query of the sequence is shown another key.
  SERRATE_HOST_DEVICE KeyRange shown_to_any(int64_t sequence) const {
    return (tiles == nullptr || has_rows ? MaskRange::any() : tiles[index(sequence, 0, 0)]).shown;
  }

  // Of the tile that holds `query`.
  SERRATE_HOST_DEVICE MaskRange of(const WorkEntry& entry, int32_t query) const {
    return tiles == nullptr ? MaskRange::any() : tiles[index(entry.sequence, entry.first_query, query)];
  }
};

// It has no tiles where they would not pay.
MaskRanges plan_mask_ranges(const AttentionProblem& problem, Arena& arena);
void find_mask_ranges(const Launch& launch, const AttentionProblem& problem, const MaskRanges& ranges);

}  // namespace serrate::cuda
