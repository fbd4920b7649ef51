// The GPU's index logic, run on the host.
#include "cuda/attention/work.hpp"

#include <algorithm>
#include <vector>

#include "support/harness.hpp"

namespace {

using serrate::AttentionProblem;
using namespace serrate::cuda;

int32_t between(harness::Random& random, int32_t least, int32_t most) {
  return static_cast<int32_t>(random.integer(least, most));
}

bool contains(serrate::KeyRange range, int32_t key) { return key >= range.begin && key < range.end; }

}  // namespace

TEST_SUITE("attention/work") {
  TEST_CASE("a sequence's items cover each query of each head once") {
    harness::Random random(7);
    for (int round = 0; round < 500; ++round) {
      const int32_t shift = between(random, 0, 3);
      Tiling tiling;
      tiling.slab_queries = 64 >> shift;
      tiling.item_slabs = between(random, 1, 4);
      tiling.cached_keys = between(random, 1, 4000);
      AttentionProblem problem;
      problem.kv_heads = between(random, 1, 5);
      problem.heads = problem.kv_heads * between(random, 1, 3) << shift;
      tiling.pack_heads(problem, shift);
      const int32_t queries = between(random, 1, 700);
      const uint32_t first = between(random, 0, 1000);
      const uint32_t end = first + tiling.tiles(queries) * (problem.heads >> shift);
      const WorkEntry entry{0, 0, 0, queries, between(random, 0, 2000), end};

      std::vector<int> visits(static_cast<size_t>(problem.heads) * queries);
      bool items_fit = true;
      for (uint32_t number = first; number < end; ++number) {
        const WorkItem item = decode_item(problem, tiling, entry, number);
        const int32_t stop = item.query + item.slabs * tiling.slab_queries;
        // Two consumers in step run a second slab even if the item has one, so it must lie past the sequence.
        const bool spare_slab_is_empty = tiling.item_slabs != 2 || item.slabs == 2 || stop >= queries;
        items_fit &= item.slabs >= 1 && item.slabs <= tiling.item_slabs && item.query < queries && spare_slab_is_empty;
        for (int32_t head = item.head; head < item.head + (1 << shift); ++head) {
          for (int32_t query = item.query; query < std::min(stop, queries); ++query)
            ++visits.at(head * queries + query);
        }
      }
      CAPTURE(round);
      CHECK(items_fit);
      CHECK(std::count(visits.begin(), visits.end(), 1) == std::ssize(visits));
    }
  }

  TEST_CASE("the keys visible to a run of queries follow the window's rule") {
    harness::Random random(7);
    for (int round = 0; round < 2000; ++round) {
      AttentionProblem problem;
      if (random.chance(0.5)) problem.window_left = between(random, 0, 40);
      if (random.chance(0.5)) problem.window_right = between(random, 0, 40);
      problem.align_top_left = random.chance(0.5);
      const int32_t queries = between(random, 1, 90);
      const int32_t keys = between(random, 0, 90);
      const int32_t first = between(random, 0, queries - 1);
      const int32_t count = between(random, 1, 32);
      const int32_t end = std::min(first + count, queries);
      const VisibleKeys visible = visible_keys(problem, queries, keys, first, count);

      int wrong = 0;
      for (int32_t key = 0; key < keys + 4; ++key) {
        int32_t seen_by = 0;
        for (int32_t query = first; query < end; ++query) {
          const int32_t distance = key - (problem.align_top_left ? query : query + keys - queries);
          seen_by += key < keys && distance >= -problem.window_left && distance <= problem.window_right ? 1 : 0;
        }
        wrong += contains(visible.to_some, key) != (seen_by > 0) ? 1 : 0;
        wrong += contains(visible.to_all, key) != (seen_by == end - first) ? 1 : 0;
      }
      CAPTURE(round);
      CHECK(wrong == 0);
    }
  }
}
