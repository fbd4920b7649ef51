// The GPU's index logic, run on the host.
#include <map>
#include <set>

#include "cuda/attention/backward/work.hpp"
#include "support/harness.hpp"

using namespace serrate;
using namespace serrate::cuda;
using namespace serrate::cuda::backward;

namespace {

HstuTiles draw_tiles(harness::Random& random) {
  const auto between = [&](int32_t least, int32_t most) { return static_cast<int32_t>(random.integer(least, most)); };
  const int32_t length = between(1, 120), contexts = between(0, 1) * between(0, length);
  const int32_t first_target = between(contexts, length);
  const int32_t window = between(0, 1) == 0 ? kNoWindow : between(1, 40);
  return {{length, contexts, first_target, between(0, 1) == 0 ? 1 : between(1, 30), window,
           between(0, 1) == 0 ? length : between(0, first_target)},
          between(0, 1) * between(0, length - 1)};
}

}  // namespace

TEST_SUITE("hstu/tiles") {
  TEST_CASE("a tile of queries visits each key that it sees once, in blocks that all hold one") {
    harness::Random random(21);
    for (int round = 0; round < 2000; ++round) {
      const HstuTiles tiles = draw_tiles(random);
      const auto query = static_cast<int32_t>(random.integer(0, tiles.mask.length - tiles.diagonal - 1));
      const HstuKeys seen = tiles.keys_of_some(query, 8);
      const KeyRuns runs = tiles.runs(query, 8, 10);
      std::multiset<int32_t> found, wanted;
      bool are_useful = true;
      for (int32_t block = runs.keys.begin; block < runs.keys.end; block += 10) {
        const size_t before = found.size();
        for (int32_t key = runs.with_gap(block); key < runs.with_gap(block) + 10; ++key) {
          if (seen.holds(key)) found.insert(key);
        }
        are_useful &= found.size() > before;
      }
      for (int32_t key = 0; key < tiles.mask.length; ++key) {
        if (seen.holds(key)) wanted.insert(key);
      }
      CAPTURE(round);
      CHECK((are_useful && found == wanted));
    }
  }

  TEST_CASE("the backward steps are the tiles that hold a visible pair, and each sum is closed by its last share") {
    constexpr StepTile kTile{8, 16};
    harness::Random random(22);
    for (int round = 0; round < 1000; ++round) {
      const HstuTiles tiles = draw_tiles(random);
      const int32_t length = tiles.mask.length;
      std::set<std::pair<int32_t, int32_t>> left;
      for (int32_t position = tiles.diagonal; position < length; ++position) {
        for (int32_t key = 0; key < length; ++key) {
          if (tiles.mask.is_visible(position, key))
            left.emplace((position - tiles.diagonal) & -kTile.queries, key & -kTile.keys);
        }
      }
      std::map<int32_t, int32_t> shares;
      bool is_right = true;
      for (int32_t key = 0; key < length; key += kTile.keys) {
        const HstuWalk walk{tiles, kTile, key};
        for (int32_t query = walk.first(); query >= 0; query = walk.after(query)) {
          is_right &= left.erase({query, key}) == 1;
          const auto later = left.lower_bound({query, 0});
          is_right &= walk.order(query).rank == shares[query]++;
          is_right &= walk.order(query).is_last == (later == left.end() || later->first != query);
        }
      }
      CAPTURE(round);
      CHECK((is_right && left.empty()));
    }
  }
}
