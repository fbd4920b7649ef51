#include "attention/check.hpp"

using namespace attention_tests;

namespace {

Case as_paddle(Case c) {
  c.q_storage = c.kv_storage = Storage::kPadded;
  c.memory = Memory::kHeadsFirst;
  c.top_left = c.paddle = true;
  c.lse = false;
  return c;
}

}  // namespace

TEST_SUITE("attention/paddle") {
  TEST_CASE("the shapes of Paddle's own tests") {
    const Term mask{Fill::kMinus10000, "b1qk"};
    check(as_paddle({.queries = {64}, .dtype = kFloat32, .heads = 8, .kv_heads = 2, .dim = 16, .bias = mask}));
    check(as_paddle({.queries = {64, 64, 64}, .heads = 16, .kv_heads = 2, .dim = 32, .bias = mask}));
    check(as_paddle({.queries = {16, 32}, .dtype = kBFloat16, .heads = 8, .kv_heads = 2, .dim = 128, .bias = mask}));
  }

  TEST_CASE("causal is aligned top left, with or without a pre-cache and a mask") {
    uint64_t seed = 0;  // Its parity chooses between lengths of [batch] and [batch, 1].
    for (const int64_t pre_cache : {0, 10}) {
      for (const bool causal : {false, true}) {
        for (const Fill fill : {Fill::kNone, Fill::kMinusInfinity, Fill::kBool}) {
          check(as_paddle({.queries = {1, 140, 0, 20, 3},
                           .keys = {200, 90, 200, 31, pre_cache},
                           .dtype = kFloatTypes[seed / 3 % 3],
                           .causal = causal,
                           .bias = {fill, "bhqk"},
                           .pre_cache = pre_cache,
                           .seed = seed}));
          ++seed;
        }
      }
    }
  }

  TEST_CASE("a scale, a value head size, TF32 and int64 lengths") {
    check_variants(as_paddle({.queries = {70, 9},
                              .value_dim = 48,
                              .index_dtype = kInt64,
                              .spare_rows = 5,
                              .scale = 0.3,
                              .allow_tf32 = true}));
  }
}
