// Which tiles HSTU's mask leaves. The host runs this code too, in tests.
#pragma once

#include "cuda/attention/common/work.hpp"

namespace serrate::cuda {

// The blocks of keys that a tile of queries visits: its history, and after a gap its own targets. Counted without the
// gap, they are the one range `keys`.
struct KeyRuns {
  KeyRange keys;
  int32_t gap_begin;
  int32_t gap;

  SERRATE_HOST_DEVICE int32_t with_gap(int32_t key) const { return key < gap_begin ? key : key + gap; }
  // A key within the gap counts as the first after it.
  SERRATE_HOST_DEVICE int32_t without_gap(int32_t key) const {
    return key < gap_begin ? key : greater(key - gap, gap_begin);
  }
};

// One sequence's mask, for queries that count from its first.
struct HstuTiles {
  HstuMask mask;
  int32_t diagonal;

  SERRATE_HOST_DEVICE static HstuTiles of(const AttentionProblem& problem, const WorkEntry& entry) {
    return {problem.hstu.mask(entry.sequence, entry.keys), entry.keys - entry.queries};
  }

  // A query past the end counts as the last.
  SERRATE_HOST_DEVICE int32_t position(int32_t query) const { return lesser(query + diagonal, mask.length - 1); }

  SERRATE_HOST_DEVICE HstuKeys keys_of_some(int32_t query, int32_t count) const {
    return mask.keys_of_some(position(query), position(query + count - 1) + 1);
  }

  // `to_some` spans the gap, and `to_all` is history alone.
  SERRATE_HOST_DEVICE VisibleKeys visible(int32_t query, int32_t count) const {
    const auto [history, targets] = keys_of_some(query, count);
    const PositionRange all = mask.keys_of_all(position(query), position(query + count - 1) + 1).history;
    return {{history.is_empty() ? targets.begin : history.begin, targets.is_empty() ? history.end : targets.end},
            {all.begin, all.end}};
  }

  // Each run starts at a multiple of `alignment`, a power of two that divides `block`.
  SERRATE_HOST_DEVICE KeyRuns runs(int32_t query, int32_t count, int32_t block, int32_t alignment = 1) const {
    const auto [history, targets] = keys_of_some(query, count);
    if (targets.is_empty()) return {{history.begin & -alignment, history.end}, kNoWindow, 0};
    if (history.is_empty()) return {{targets.begin & -alignment, targets.end}, kNoWindow, 0};
    const int32_t begin = history.begin & -alignment;
    const int32_t gap_begin = begin + round_up(history.end - begin, block);
    const int32_t gap = greater((targets.begin & -alignment) - gap_begin, 0);
    return {{begin, targets.end - gap}, gap_begin, gap};
  }

  // The last tile of `tile` queries before `query` that sees some of `count` keys from `key` on, or a negative number.
  SERRATE_HOST_DEVICE int32_t queries_before(int32_t query, int32_t tile, int32_t key, int32_t count) const {
    const auto [contextual, near, lifted] = mask.queries_of_some(key, lesser(key + count, mask.length));
    const auto last_of = [&](PositionRange range) {
      const int32_t last = lesser(range.end - diagonal, query) - 1;
      return last >= range.begin - diagonal ? last : -1;
    };
    return greater(greater(last_of(contextual), last_of(near)), last_of(lifted)) & -tile;
  }
};

}  // namespace serrate::cuda
