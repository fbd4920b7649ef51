#include <algorithm>

#include "attention/check.hpp"
#include "core/math/attention_dropout.hpp"

using namespace attention_tests;

TEST_SUITE("attention/dropout") {
  TEST_CASE("every kernel draws the documented mask") {
    for (const int64_t dim : kTunedDims) {
      check({.queries = {3, 0, 30, 135}, .keys = {9, 2, 31, 150}, .dim = dim, .dropout = {.rate = 0.3}});
    }
    check_variants({.queries = {20, 140}, .heads = 4, .kv_heads = 1, .causal = true, .dropout = {.rate = 0.1}});
    check_variants({.queries = {20, 70}, .memory = Memory::kMisaligned, .dropout = {.rate = 0.5}});
  }

  TEST_CASE("rates on either side of a half") {
    for (const double steps : {1, 32767, 32768, 32769, 50000}) {
      for (const int64_t dim : {64, 128}) check({.queries = {30, 150}, .dim = dim, .dropout = {.rate = steps / 65536}});
    }
  }

  TEST_CASE("a window that starts at any key does not move the mask") {
    for (const int64_t span : {2, 11, 70}) {
      check_variants({.queries = {25, 150}, .keys = {30, 201}, .left_span = span, .dropout = {.rate = 0.4}});
    }
  }

  TEST_CASE("both modes, in training and in inference, with the seed on the device") {
    for (const bool downscales : {false, true}) {
      for (const bool is_inference : {false, true}) {
        check_variants(
            {.queries = {9, 70},
             .sinks = {Fill::kNormal, "h"},
             .dropout = {.rate = 0.25, .downscales = downscales, .is_inference = is_inference, .has_state = true}});
      }
    }
    check_variants({.queries = {9, 70}, .dropout = {.rate = 1}});
  }

  TEST_CASE("the mask keeps its share, and repeats along no axis") {
    const auto row = [](int64_t sequence, int32_t head, int32_t query, int32_t first_key, uint64_t offset = 0) {
      const serrate::AttentionMask mask({.seed = 7, .offset = offset, .threshold = 1 << 14}, sequence, head);
      Sizes kept;
      for (int32_t key = first_key; key < first_key + 4096; ++key) {
        kept.push_back(mask.keeps(mask.draws(query, key), serrate::AttentionMask::place(query, key)));
      }
      return kept;
    };
    const Sizes first = row(0, 0, 0, 0);
    std::vector<Sizes> others = {row(0, 1, 0, 0), row(0, 32768, 0, 0), row(0, 0, 0, 0, 1), row(0, 0, 0, 0, 1ULL << 32)};
    for (const int power : {0, 3, 4, 16, 28}) {
      others.insert(others.end(), {row(1 << power, 0, 0, 0), row(0, 0, 1 << power, 0), row(0, 0, 0, 1 << power)});
    }
    for (const Sizes& other : others) {
      int64_t both = 0;
      for (size_t i = 0; i < first.size(); ++i) both += first[i] * other[i];
      // Five standard deviations around 3/4 and 9/16 of the row.
      CHECK(std::abs(std::count(other.begin(), other.end(), 1) - 3072) < 139);
      CHECK(std::abs(both - 2304) < 159);
    }
  }

  TEST_CASE("two lanes that swap their patches hold the transposed mask") {
    using serrate::AttentionMask;
    for (const uint32_t threshold : {0, 1, 6554, 32767, 32768, 32769, 60000, 65535, 65536}) {
      const AttentionMask mask({.seed = 1, .threshold = threshold}, 5, 3);
      const auto drawn = [&](int32_t query, int32_t key) {
        uint32_t bits = 0;
        for (int tile = 0; tile < 4; ++tile) bits |= mask.kept(query + key % 2 + 16 * tile, key) << 4 * tile;
        return bits;
      };
      int wrong = 0;
      for (int32_t lane = 0; lane < 32; ++lane) {
        const int32_t key = 32 + lane / 4;
        const int32_t query = 16 + 2 * (lane % 4);
        const uint32_t bits = AttentionMask::transposed(drawn(query, key), drawn(query, key ^ 1), key);
        for (int n = 0; n < 32; ++n) {
          const int32_t i = query + n / 4 * 8 + n % 2;
          const int32_t j = key + n / 2 % 2 * 8;
          const bool is_kept = (bits >> AttentionMask::transposed_bit(n) & 1) != 0;
          wrong += is_kept != mask.keeps(mask.draws(i, j), AttentionMask::place(i, j));
        }
      }
      CAPTURE(threshold);
      CHECK(wrong == 0);
    }
  }
}
