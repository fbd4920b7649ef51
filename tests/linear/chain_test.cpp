#include <map>
#include <tuple>
#include <utility>

#include "cuda/gemm/chain/schedule.hpp"
#include "support/harness.hpp"

using namespace serrate::cuda;

namespace {

ChainStep random_step(harness::Random& random, int32_t row_blocks) {
  ChainStep step;
  step.row_blocks = row_blocks;
  step.units = static_cast<int32_t>(2 * random.integer(1, 20));
  step.fused.is_gated = random.chance(0.3);
  step.distance = step.fused.is_gated ? step.units : random.pick({1, 2});
  step.order = order_tiles(int64_t{row_blocks} * kChainRows, int64_t{step.units} * kUnitColumns,
                           int64_t{kChainCluster} * kChainRows, kChainColumns);
  return step;
}

}  // namespace

TEST_SUITE("linear/chain") {
  TEST_CASE("the tickets cover each group of columns of each block of rows once, step after step") {
    harness::Random random(1);
    for (int round = 0; round < 50; ++round) {
      ChainSchedule schedule;
      size_t groups = 0;
      for (const int64_t count = random.integer(1, 4); schedule.count < count; ++schedule.count) {
        ChainStep& step = schedule.steps[schedule.count] =
            random_step(random, static_cast<int32_t>(random.integer(1, 9)));
        step.first_ticket = schedule.count == 0 ? 0 : schedule.tickets();
        groups += size_t{2} * step.row_blocks * step.units;
      }
      std::map<std::tuple<int, int, int>, int> seen;
      int32_t last_step = 0;
      bool is_sound = true;
      for (int32_t place = 0; place < schedule.tickets() * kChainCluster; ++place) {
        const ChainTile tile = schedule.tile_of(place / kChainCluster, place % kChainCluster);
        const ChainStep& step = schedule.steps[tile.step];
        is_sound &= tile.step >= std::exchange(last_step, tile.step);
        for (int group = 0; group < 2 * tile.units && tile.row_block < step.row_blocks; ++group) {
          is_sound &= tile.columns[group] % kGroupColumns == 0 && tile.columns[group] < step.units * kUnitColumns;
          is_sound &= ++seen[{tile.step, tile.row_block, tile.columns[group]}] == 1;
        }
      }
      CHECK(is_sound);
      CHECK(seen.size() == groups);
      CHECK(schedule.tile_of(schedule.tickets(), 0).step < 0);
    }
  }

  TEST_CASE("a block of rows waits for just the blocks whose memory it shares") {
    harness::Random random(2);
    for (int round = 0; round < 2000; ++round) {
      const auto draw = [&](int64_t least, int64_t most) { return static_cast<int32_t>(random.integer(least, most)); };
      const int32_t offset = draw(-300, 300), own = draw(1, 40), other = draw(1, 40), block = draw(0, 12), blocks = 12;
      const auto [first, end] = Conflict{0, offset, own, other}.blocks_for(block, blocks);
      bool is_right = true;
      for (int32_t i = 0; i < blocks + 2; ++i) {
        const int32_t start = offset + block * own;
        const bool shares = i < blocks && start < (i + 1) * other && i * other < start + own;
        is_right &= shares == (i >= first && i < end);
      }
      CHECK(is_right);
    }
  }
}
