#include "cuda/gemm/tiling.hpp"

#include <set>

#include "support/harness.hpp"

using namespace serrate::cuda;

TEST_SUITE("linear/tiling") {
  TEST_CASE("the order visits each tile once") {
    harness::Random random(1);
    for (int round = 0; round < 100; ++round) {
      const TileOrder order =
          order_tiles(random.integer(1, 9000), random.integer(1, 2000), random.pick({64, 128, 256}), 128);
      std::set<std::pair<int, int>> seen;
      for (int index = 0; index < order.count(); ++index) {
        const auto [row, column] = order[index];
        if (row >= 0 && row < order.rows && column >= 0 && column < order.columns) seen.emplace(row, column);
      }
      CHECK(std::ssize(seen) == order.count());
    }
  }

  TEST_CASE("the estimate is always a tiling that is built, and grows with the product") {
    harness::Random random(2);
    for (int round = 0; round < 1000; ++round) {
      CHECK(is_built(estimate_tiling(random.integer(1, 1 << random.integer(1, 22)),
                                     random.integer(1, 1 << random.integer(1, 16)), 16 * random.integer(1, 1000),
                                     random.integer(8, 132))));
    }
    CHECK(estimate_tiling(32, 4096, 4096, 132).rows == 64);
    CHECK(estimate_tiling(4096, 4096, 4096, 132).columns == 256);
  }
}
