// The index logic that both back ends share, against its definitions.
#include <algorithm>
#include <cmath>

#include "core/problems/attention.hpp"
#include "hstu/case.hpp"

using namespace hstu_tests;
using namespace serrate;

namespace {

HstuMask mask_of(const Visibility& rule) {
  HstuTerms terms;
  terms.contexts.common = static_cast<int32_t>(rule.contexts);
  terms.targets.common = static_cast<int32_t>(rule.targets);
  terms.group_size = static_cast<int32_t>(rule.group_size);
  terms.window = rule.window == 0 ? kNoWindow : static_cast<int32_t>(rule.window);
  terms.full_rows = static_cast<int32_t>(rule.full_rows);
  return terms.mask(0, static_cast<int32_t>(rule.length));
}

// Takes the tile as queries and as keys, against one other position.
Verdict follows(const Visibility& sees, int32_t begin, int32_t end, int32_t other) {
  const HstuMask mask = mask_of(sees);
  bool some_see = false, all_see = true, is_seen = false;
  for (int32_t i = begin; i < end; ++i) {
    some_see |= sees(i, other);
    all_see &= sees(i, other);
    is_seen |= sees(other, i);
  }
  const auto [contextual, near, lifted] = mask.queries_of_some(begin, end);
  bool is_ordered = true;
  int32_t reached = 0;
  for (const PositionRange range : {contextual, near, lifted}) {
    if (range.is_empty()) continue;
    is_ordered &= range.begin >= reached && range.end <= sees.length;
    reached = range.end;
  }
  const char* wrong = nullptr;
  if (mask.is_visible(begin, other) != sees(begin, other)) wrong = "is_visible";
  if (mask.keys_of_some(begin, end).holds(other) != some_see) wrong = "keys_of_some";
  if (mask.keys_of_all(begin, end).holds(other) != all_see) wrong = "keys_of_all";
  if (!is_ordered || (contextual.holds(other) || near.holds(other) || lifted.holds(other)) != is_seen) {
    wrong = "queries_of_some";
  }
  if (wrong == nullptr) return {};
  return {text("%s of [%d, %d) at %d: length=%ld contexts=%ld targets=%ld groups=%ld window=%ld full_rows=%ld", wrong,
               begin, end, other, sees.length, sees.contexts, sees.targets, sees.group_size, sees.window,
               sees.full_rows)};
}

Visibility random_rule(Random& random, int64_t length) {
  const auto up_to = [&](int64_t most) { return random.integer(0, random.chance(0.5) ? most : most / 4); };
  const int64_t contexts = up_to(length);
  return {length, contexts, up_to(length - contexts), up_to(length - 1) + 1, up_to(length), up_to(length)};
}

}  // namespace

TEST_SUITE("hstu/rules") {
  TEST_CASE("every range of a tile is exactly what the pairs give") {
    Random random(setting("SERRATE_TEST_SEED", 1));
    for (int64_t round = setting("SERRATE_TEST_CASES", 20000); round > 0; --round) {
      const Visibility rule = random_rule(random, random.integer(1, random.pick({6, 20, 80})));
      const auto begin = static_cast<int32_t>(random.integer(0, rule.length - 1));
      const auto end = static_cast<int32_t>(random.integer(begin + 1, rule.length));
      Verdict verdict;
      for (int32_t other = 0; other < rule.length && verdict; ++other) verdict = follows(rule, begin, end, other);
      REQUIRE(verdict);
    }
  }

  TEST_CASE("no sum overflows in the longest sequence") {
    Random random(setting("SERRATE_TEST_SEED", 1));
    for (int round = 0; round < 20000; ++round) {
      Visibility rule = random_rule(random, kMaxSequenceLength);
      if (random.chance(0.3)) rule.window = random.pick({0, kMaxSequenceLength});
      const auto position = [&] { return static_cast<int32_t>(random.integer(0, rule.length - 4)); };
      const int32_t begin = random.chance(0.2) ? kMaxSequenceLength - 4 : position();
      REQUIRE(follows(rule, begin, begin + 4, position()));
    }
  }

  TEST_CASE("each threshold is where its bucket starts") {
    const uint64_t* thresholds = time_thresholds();
    const auto searched = [&](uint64_t distance) {
      return std::upper_bound(thresholds, thresholds + kTimeBuckets, distance) - thresholds - 1;
    };
    for (int32_t bucket = 1; bucket < kTimeBuckets; ++bucket) {
      CAPTURE(bucket);
      const long double start = std::exp(0.301L * bucket), roundoff = start * 0x1p-57L;
      CHECK(thresholds[bucket] >= start - roundoff);
      CHECK(thresholds[bucket] - 1 < start + roundoff);
      for (const uint64_t distance : {thresholds[bucket] - 1, thresholds[bucket]}) {
        CHECK(time_bucket(distance) == searched(distance));
      }
    }
    // The estimate is the same for all distances that share their first nine bits, so their ends decide.
    for (int shift = 0; shift <= 55; ++shift) {
      for (uint64_t first = shift == 0 ? 1 : 256; first < 512; ++first) {
        for (const uint64_t distance : {first << shift, ((first + 1) << shift) - 1}) {
          REQUIRE(time_bucket(distance) == searched(distance));
        }
      }
    }
  }

  TEST_CASE("a bucket is the logarithm's, at any distance") {
    Random random(setting("SERRATE_TEST_SEED", 1));
    for (int round = 0; round < 20000; ++round) {
      const uint64_t distance = random.bits() >> random.integer(0, 63);
      const long double logarithm = std::log(std::max<long double>(distance, 1));
      REQUIRE(time_bucket(distance) == static_cast<int32_t>(logarithm / 0.301L));
    }
    CHECK(time_bucket(time_distance(7, 7)) == 0);
    CHECK(time_distance(INT64_MIN, INT64_MAX) == UINT64_MAX);
    CHECK(time_distance(INT64_MAX, -1) == uint64_t{1} << 63);
  }
}
