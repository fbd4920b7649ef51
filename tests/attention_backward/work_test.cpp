// The GPU's index logic, run on the host.
#include "cuda/attention/backward/work.hpp"

#include <map>
#include <set>
#include <utility>

#include "support/harness.hpp"

namespace {

using serrate::AttentionProblem;
using serrate::KeyRange;
using namespace serrate::cuda;
using namespace serrate::cuda::backward;

using Pair = std::pair<int32_t, int32_t>;

struct Draw {
  AttentionProblem problem;
  Schedule schedule;
  WorkEntry entry{};
  uint32_t items_after = 0;

  explicit Draw(harness::Random& random) {
    const auto between = [&](int32_t least, int32_t most) { return static_cast<int32_t>(random.integer(least, most)); };
    const auto window = [&] { return between(0, 1) == 0 ? serrate::kNoWindow : between(0, 1) * between(0, 150); };
    problem.heads = problem.kv_heads = between(1, 7);
    problem.window_left = window();
    problem.window_right = window();
    problem.align_top_left = between(0, 1) == 0;
    schedule = {{16 << between(0, 3), 16 << between(0, 3)}, 128 * between(1, 2), between(0, 1500), between(1, 12)};
    entry.queries = between(1, 300);
    entry.keys = between(0, 500);
    items_after = between(0, 20);
  }

  // The first query and key of each tile that holds a visible score.
  std::set<Pair> visible_tiles() const {
    std::set<Pair> tiles;
    for (int32_t query = 0; query < entry.queries; ++query) {
      const int32_t position = query + problem.diagonal(entry.queries, entry.keys);
      const int32_t end = problem.end_visible(position, entry.keys);
      for (int32_t key = problem.first_visible(position); key < end; key = (key | (schedule.tile.keys - 1)) + 1) {
        tiles.emplace(query & -schedule.tile.queries, key & -schedule.tile.keys);
      }
    }
    return tiles;
  }

  // Calls visit(head, query, key) for every step, in the order of the items.
  template <class Visit>
  void walk(Visit&& visit) const {
    for (uint32_t index = 0; index < schedule.items(entry.keys) * problem.kv_heads; ++index) {
      const KeyItem item = decode_key_item(problem, schedule, entry, index, items_after);
      for (int32_t key = item.keys.begin; key < item.keys.end; key += schedule.tile.keys) {
        const QueryWalk steps = query_walk(problem, schedule.tile, entry, key);
        for (int32_t query = steps.first; query >= steps.last; query -= schedule.tile.queries) {
          visit(item.kv_head, query, key);
        }
      }
    }
  }
};

}  // namespace

TEST_SUITE("attention_backward/work") {
  TEST_CASE("the steps are the tiles that hold a visible score, once for each head") {
    harness::Random random(11);
    for (int round = 0; round < 300; ++round) {
      const Draw draw(random);
      std::map<int32_t, std::multiset<Pair>> found;
      draw.walk([&](int32_t head, int32_t query, int32_t key) { found[head].emplace(query, key); });
      std::map<int32_t, std::multiset<Pair>> wanted;
      for (const Pair& tile : draw.visible_tiles()) {
        for (int32_t head = 0; head < draw.problem.kv_heads; ++head) wanted[head].insert(tile);
      }
      CAPTURE(round);
      CHECK((found == wanted));
    }
  }

  TEST_CASE(
      "the halves of the items hold each key once and in order, and only an item with all keys has two tiles in one") {
    harness::Random random(13);
    for (int round = 0; round < 300; ++round) {
      const Draw draw(random);
      std::map<int32_t, int32_t> ends;
      bool in_order = true;
      for (uint32_t half = 0; half < 2 * draw.schedule.items(draw.entry.keys) * draw.problem.kv_heads; ++half) {
        KeyItem item = decode_key_item(draw.problem, draw.schedule, draw.entry, half / 2, draw.items_after);
        item.keys = half_of(draw.schedule, item, half % 2 == 1);
        in_order &= item.keys.begin == std::exchange(ends[item.kv_head], item.keys.end);
        in_order &= item.has_all_keys() || item.keys.end - item.keys.begin <= draw.schedule.tile.keys / 2;
      }
      CAPTURE(round);
      CHECK(in_order);
      for (int32_t head = 0; head < draw.problem.kv_heads; ++head) CHECK(ends[head] == draw.entry.keys);
    }
  }

  TEST_CASE("a mask leaves each tile of queries at least one step, and every step whose keys it shows") {
    harness::Random random(14);
    for (int round = 0; round < 300; ++round) {
      const Draw draw(random);
      const StepTile tile = draw.schedule.tile;
      const KeyRange shown{static_cast<int32_t>(random.integer(0, 500)), static_cast<int32_t>(random.integer(0, 500))};
      std::map<int32_t, std::vector<ReductionOrder>> orders;
      bool is_kept = true;
      for (const auto& [query, key] : draw.visible_tiles()) {
        const KeyRange stepped = stepped_keys(draw.problem, tile, draw.entry, query, shown);
        std::vector<ReductionOrder>& own = orders[query];
        if (takes_step(tile, stepped, key)) own.push_back(reduction_order(tile, stepped, key));
        const KeyRange left =
            overlap(overlap(shown, {key, key + tile.keys}), stepped_keys(draw.problem, tile, draw.entry, query));
        is_kept &= left.begin >= left.end || takes_step(tile, stepped, key);
      }
      CAPTURE(round);
      CHECK(is_kept);
      for (const auto& [query, own] : orders) {
        REQUIRE(!own.empty());
        CHECK((own.front().rank == 0 && own.back().is_last && own.back().rank + 1 == std::ssize(own)));
      }
    }
  }

  TEST_CASE("under a mask of the keys, a tile of queries gets every share of its sum, or none if it sees nothing") {
    harness::Random random(15);
    for (int round = 0; round < 500; ++round) {
      const Draw draw(random);
      const StepTile tile = draw.schedule.tile;
      const KeyRange shown{static_cast<int32_t>(random.integer(0, 300)),
                           static_cast<int32_t>(random.integer(0, draw.entry.keys))};
      std::map<int32_t, std::vector<ReductionOrder>> orders;
      for (int32_t key = 0; key < draw.entry.keys; key += tile.keys) {
        const QueryWalk steps = query_walk(draw.problem, tile, draw.entry, key, shown);
        for (int32_t query = steps.first; query >= steps.last; query -= tile.queries)
          orders[query].push_back(
              reduction_order(tile, stepped_keys(draw.problem, tile, draw.entry, query, shown), key));
      }
      CAPTURE(round);
      for (int32_t query = 0; query < draw.entry.queries; query += tile.queries) {
        const KeyRange seen = overlap(
            shown, visible_keys(draw.problem, draw.entry.queries, draw.entry.keys, query, tile.queries).to_some);
        const std::vector<ReductionOrder>& own = orders[query];
        REQUIRE(own.empty() == (seen.begin >= seen.end));
        if (!own.empty())
          CHECK((own.front().rank == 0 && own.back().is_last && own.back().rank + 1 == std::ssize(own)));
      }
    }
  }

  TEST_CASE("a step waits only for earlier items, and each sum is closed by its last share") {
    harness::Random random(12);
    for (int round = 0; round < 300; ++round) {
      const Draw draw(random);
      std::map<Pair, int32_t> open_sums;
      std::set<Pair> closed;
      bool is_ordered = true;
      draw.walk([&](int32_t head, int32_t query, int32_t key) {
        const ReductionOrder order =
            reduction_order(draw.schedule.tile, stepped_keys(draw.problem, draw.schedule.tile, draw.entry, query), key);
        is_ordered &= order.rank == open_sums[{head, query}]++ && !closed.contains({head, query});
        if (!order.is_last) return;
        open_sums.erase({head, query});
        closed.emplace(head, query);
      });
      CAPTURE(round);
      CHECK(is_ordered);
      CHECK(open_sums.empty());
    }
  }
}
