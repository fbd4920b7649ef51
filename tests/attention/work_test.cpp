// The GPU's index logic, run on the host.
#include "cuda/attention/common/work.hpp"

#include <algorithm>
#include <vector>

#include "cuda/attention/forward/single_kernel.hpp"
#include "support/harness.hpp"

namespace {

using serrate::AttentionProblem;
using namespace serrate::cuda;

int32_t between(harness::Random& random, int32_t least, int32_t most) {
  return static_cast<int32_t>(random.integer(least, most));
}

bool contains(serrate::KeyRange range, int32_t key) { return key >= range.begin && key < range.end; }

AttentionProblem packed_problem(int64_t batch, int64_t rows, int32_t heads, int32_t dim) {
  AttentionProblem problem;
  problem.dtype = serrate::DType::kFloat16;
  problem.batch = batch;
  problem.heads = problem.kv_heads = heads;
  problem.head_dim = problem.value_dim = dim;
  problem.query_side.rows = rows;
  problem.query_side.is_packed = true;
  problem.key_side = problem.query_side;
  return problem;
}

Tiling hopper_tiling(const AttentionProblem& problem, int32_t pack_shift) {
  Tiling tiling;
  tiling.pack_heads(problem, pack_shift);
  tiling.short_limit = short_tiles(tile_width(problem)).limit;
  tiling.q_tile_queries = 64 >> pack_shift;
  AttentionCall call;
  call.problem = problem;
  tiling.item_q_tiles = hopper_kernel(call, HopperFamily::kUsual)->tiles.q_tiles();
  return tiling;
}

// The items of the lengths that have the most: as many sequences as possible end one query into an item.
int64_t worst_items(const AttentionProblem& problem, const Tiling& tiling) {
  const auto rows = static_cast<int32_t>(problem.query_side.rows);
  if (!problem.query_side.is_packed) return problem.batch * tiling.items(rows) * tiling.packs;
  const auto single_queries = static_cast<int32_t>(std::min<int64_t>(problem.batch - 1, rows));
  return int64_t{single_queries + tiling.items(rows - single_queries)} * tiling.packs;
}

}  // namespace

TEST_SUITE("attention/work") {
  TEST_CASE("a Divisor divides exactly") {
    harness::Random random(7);
    std::vector<int32_t> values = {INT32_MAX};
    for (int32_t value = 1; value <= 300; ++value) values.push_back(value);
    for (int power = 9; power <= 30; ++power) {
      values.insert(values.end(), {(1 << power) - 1, 1 << power, (1 << power) + 1, between(random, 1, 1 << power)});
    }
    for (const int32_t value : values) {
      const Divisor divisor(value);
      const int32_t last_multiple = INT32_MAX / value * value;
      int wrong = 0;
      for (const int32_t dividend :
           {0, 1, value - 1, value, last_multiple - 1, last_multiple, INT32_MAX, between(random, 0, INT32_MAX)}) {
        const uint32_t quotient = dividend / value;
        wrong += divisor.divide(dividend) != quotient ? 1 : 0;
        if (dividend > INT32_MAX - (value - 1)) continue;
        wrong += divisor.divide_up(dividend) != quotient + (dividend % value != 0 ? 1 : 0) ? 1 : 0;
      }
      CAPTURE(value);
      CHECK(wrong == 0);
    }
  }

  TEST_CASE("no lengths give more items than the bound, or than a single-kernel call has room for") {
    harness::Random random(7);
    int lone_calls = 0;
    for (int round = 0; round < 5000; ++round) {
      const int32_t shift = between(random, 0, 3);
      AttentionProblem problem = packed_problem(between(random, 1, random.pick({1, 8, 300})),
                                                between(random, 1, random.pick({100, 3000, 100000})),
                                                between(random, 1, 16) << shift, random.pick({32, 64, 128, 256}));
      problem.query_side.is_packed = random.chance(0.7);
      if (random.chance(0.5)) problem.window_right = 0;
      Tiling tiling = hopper_tiling(problem, shift);
      const int processors = random.pick({1, 16, 114, 132});
      const int q_tiles = single_kernel_q_tiles(problem, tiling, processors);
      CAPTURE(round);
      CHECK(worst_items(problem, tiling) <= most_items(problem.query_side, tiling, problem.batch));
      if (q_tiles == 0) continue;
      ++lone_calls;
      CHECK((q_tiles <= tiling.item_q_tiles && problem.batch <= kSingleKernelSequences));
      tiling.item_q_tiles = q_tiles;
      CHECK(worst_items(problem, tiling) <= int64_t{kHopperItemSlots - 1} * processors);
    }
    CHECK(lone_calls > 500);
  }

  TEST_CASE("a small batch is lone unless it has too many sequences, is too long, or must be invariant") {
    const auto is_single_kernel = [](const AttentionProblem& problem) {
      return single_kernel_q_tiles(problem, hopper_tiling(problem, 0), 132) > 0;
    };
    CHECK(is_single_kernel(packed_problem(256, 256 * 23, 1, 128)));
    CHECK_FALSE(is_single_kernel(packed_problem(257, 257 * 23, 1, 128)));
    CHECK(is_single_kernel(packed_problem(1, 4096, 8, 128)));
    CHECK_FALSE(is_single_kernel(packed_problem(1, 16384, 8, 128)));
    AttentionProblem problem = packed_problem(4, 200, 2, 256);
    CHECK((is_single_kernel(problem) && likely_lengths(problem) == Lengths::kShort));
    problem.batch_invariant = true;
    CHECK_FALSE((is_single_kernel(problem) || likely_lengths(problem) != Lengths::kAny));
  }

  TEST_CASE("long blocks of keys are for long sequences whose every key is seen") {
    CHECK(likely_lengths(packed_problem(4, 4 * 2047, 2, 64)) == Lengths::kAny);
    AttentionProblem problem = packed_problem(4, 4 * 2048, 2, 64);
    CHECK(likely_lengths(problem) == Lengths::kLong);
    problem.window_right = 0;
    CHECK(likely_lengths(problem) == Lengths::kAny);
  }

  TEST_CASE("a sequence's items cover each query of each head once") {
    harness::Random random(7);
    for (int round = 0; round < 500; ++round) {
      const int32_t shift = between(random, 0, 3);
      Tiling tiling;
      tiling.q_tile_queries = 64 >> shift;
      tiling.item_q_tiles = between(random, 1, 4);
      tiling.cached_keys = between(random, 1, 4000);
      AttentionProblem problem;
      problem.kv_heads = between(random, 1, 5);
      problem.heads = problem.kv_heads * between(random, 1, 3) << shift;
      tiling.pack_heads(problem, shift);
      const int32_t queries = between(random, 1, 700);
      const uint32_t first = between(random, 0, 1000);
      const uint32_t end = first + tiling.items(queries) * (problem.heads >> shift);
      const WorkEntry entry{0, 0, 0, queries, between(random, 0, 2000), end};

      std::vector<int> visits(static_cast<size_t>(problem.heads) * queries);
      bool items_fit = true;
      for (uint32_t number = first; number < end; ++number) {
        const WorkItem item = decode_item(problem, tiling, entry, number);
        const int32_t stop = item.query + item.q_tiles * tiling.q_tile_queries;
        // Ping-pong consumers run a second Q tile even if the item has one, so it must lie past the sequence.
        const bool spare_q_tile_is_empty = tiling.item_q_tiles != 2 || item.q_tiles == 2 || stop >= queries;
        items_fit &=
            item.q_tiles >= 1 && item.q_tiles <= tiling.item_q_tiles && item.query < queries && spare_q_tile_is_empty;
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

  TEST_CASE("the short kernel is left out only where a high mean is known, and the bits may depend on the batch") {
    CHECK(short_kernel_pays(packed_problem(100, 10'000, 8, 64), 48));
    AttentionProblem problem = packed_problem(100, 30'000, 8, 64);
    CHECK_FALSE(short_kernel_pays(problem, 48));
    problem.batch_invariant = true;
    CHECK(short_kernel_pays(problem, 48));
    problem.batch_invariant = false;
    problem.query_side.lengths.data = &problem;
    CHECK(short_kernel_pays(problem, 48));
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
