#include "attention_backward/check.hpp"

using namespace attention_tests;

namespace {

// More queries than keys, and fewer; short and long.
Case uneven(Case c) {
  c.queries = {5, 140, 0, 33, 20};
  c.keys = {19, 75, 4, 150, 0};
  return c;
}

}  // namespace

TEST_SUITE("attention_backward/options") {
  TEST_CASE("lengths on either side of each tile's edge") {
    check_backward_variants({.queries = {1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257}, .heads = 1});
    check_backward_variants({.queries = {1, 64, 129, 385}, .keys = {385, 129, 64, 1}, .heads = 1, .causal = true});
  }

  TEST_CASE("one long sequence, which threads and blocks must share") {
    check_backward_variants({.queries = {130, 2}, .keys = {800, 3}, .kv_heads = 1, .causal = true});
    check_backward_variants({.queries = {40, 30, 20}, .keys = {400, 390, 410}, .q_storage = Storage::kPadded});
  }

  TEST_CASE("empty batches and sequences") {
    check_backward({.queries = {}, .spare_rows = 3, .sinks = {Fill::kNormal, "h"}});
    check_backward({.queries = {}, .q_storage = Storage::kPadded});
    check_backward({.queries = {0, 0}, .keys = {4, 0}, .relative_bias = {Fill::kNormal, "he"}});
    check_backward({.queries = {4, 0}, .keys = {0, 0}, .sinks = {Fill::kNormal, "h"}}, {.grad_lse = true});
  }

  TEST_CASE("causal masks and windows, in both alignments") {
    for (const bool top_left : {false, true}) {
      check_backward_variants(uneven({.causal = true, .top_left = top_left}));
      check_backward_variants(uneven({.left_span = 12, .right_span = 6, .top_left = top_left}));
      check_backward(uneven({.left_span = 1, .right_span = 1, .top_left = top_left}));
    }
  }

  TEST_CASE("windows and grouped heads over many tiles, in each width") {
    for (const int64_t dim : {24, 40, 96, 128, 256}) {
      const Case c{.queries = {300, 70},
                   .keys = {420, 161},
                   .dtype = dim == 128 ? kFloat16 : kBFloat16,
                   .kv_heads = 1,
                   .dim = dim,
                   .value_dim = dim == 96 ? 64 : 0,
                   .left_span = 170,
                   .right_span = 30};
      check_backward(c, {.deterministic = dim == 96});
    }
  }

  TEST_CASE("sequences that are long enough for tall steps") {
    for (const int64_t dim : {56, 256}) {
      for (const int32_t dtype : {kFloat16, kBFloat16}) {
        Case c{.queries = {4000, 131}, .keys = {200, 300}, .dtype = dtype, .kv_heads = 1, .dim = dim};
        c.causal = dtype == kFloat16;
        c.top_left = dim == 256;
        check_backward(c, {.deterministic = dim == 256});
      }
    }
  }

  TEST_CASE("wide heads that end within a consumer's columns, over several tiles of keys") {
    for (const int64_t dim : {136, 192, 200}) check_backward({.queries = {70, 193}, .heads = 1, .dim = dim});
  }

  TEST_CASE("scales, caps and slopes") {
    check_backward(uneven({.scale = -0.2}));
    check_backward_variants(uneven({.softcap = 1.5}));
    check_backward_variants(uneven({.causal = true, .alibi = {Fill::kNormal, "bh"}}));
    check_backward_variants(uneven({.q_deviation = 6}));
  }

  TEST_CASE("grouped heads") {
    check_backward_variants({.queries = {7, 70}, .heads = 6, .kv_heads = 2, .causal = true});
    check_backward({.queries = {7, 140}, .heads = 8, .kv_heads = 1, .dim = 32});
  }

  TEST_CASE("an incoming gradient of the log-sum-exp") {
    check_backward_variants(uneven({.causal = true}), {.grad_lse = true});
    check_backward_variants(uneven({.q_storage = Storage::kPadded, .sinks = {Fill::kNormal, "h"}}), {.grad_lse = true});
  }

  TEST_CASE("the gradient of a bias, summed along each axis that broadcasts") {
    for (const char* axes : {"bhqk", "b1qk", "1hqk", "b11k", "bhq1", "hqk", "qk", "k"}) {
      check_backward(uneven({.dim = 32, .bias = {Fill::kNormal, axes, false, Placement::kTight}}), {.grad_lse = true});
    }
    check_backward_variants(
        uneven({.softcap = 2, .bias = {Fill::kMinusInfinity, "1hqk", true, Placement::kTransposed}}));
    check_backward(uneven({.bias = {Fill::kNormal, "bhqk"}}), {.term_gradients = false});
  }

  TEST_CASE("masks of every kind") {
    for (const Fill fill : {Fill::kBool, Fill::kMinus10000, Fill::kLowest}) {
      check_backward_variants(uneven({.heads = 1, .bias = {fill, "b1qk"}}));
    }
  }

  TEST_CASE("a mask that shows a band of keys") {
    for (const Case& c : banded_cases()) check_backward(c, {.term_gradients = false});
  }

  TEST_CASE("a mask of the keys that hides whole tiles, and leaves queries nothing to see") {
    for (uint64_t seed = 0; seed < 12; ++seed) {
      check_backward({.queries = {420, 300, 150},
                      .keys = {420, 520, 290},
                      .heads = 1,
                      .dim = 64 << seed % 3,
                      .left_span = seed % 4 == 2 ? 90 : 0,
                      .causal = seed % 4 != 0,
                      .top_left = seed % 4 == 1,
                      .bias = {Fill::kBool, "b11k", false, Placement::kAligned, true},
                      .seed = seed},
                     {.term_gradients = false});
    }
  }

  TEST_CASE("offsets that are padded with empty sequences") {
    for (const Case& c : spare_offsets_cases()) check_backward(c);
  }

  TEST_CASE("the gradients of the block bias and of the relative table") {
    for (const char* axes : {"he", "e"}) {
      check_backward_variants(uneven({.spare_rows = 5, .block_bias = {Fill::kMinusInfinity, axes}}));
      check_backward_variants(uneven({.causal = axes[0] == 'e', .relative_bias = {Fill::kNormal, axes}}));
    }
    check_backward(uneven({.relative_bias = {Fill::kNormal, "he", true}, .radius = 300}));
  }

  TEST_CASE("dropout draws the forward pass's mask") {
    check_backward_variants(uneven({.heads = 4, .kv_heads = 2, .dropout = {.rate = 0.5}}));
    check_backward_variants(uneven({.left_span = 11, .dropout = {.rate = 0.2, .downscales = true, .has_state = true}}));
    check_backward(uneven({.dropout = {.rate = 0.2, .downscales = true, .is_inference = true}}));
    for (const double steps : {1, 32768, 32769}) check_backward(uneven({.dropout = {.rate = steps / 65536}}));
    check_backward(uneven({.sinks = {Fill::kNormal, "h"}, .dropout = {.rate = 1}}), {.grad_lse = true});
  }

  // To repeat a failure, set SERRATE_TEST_SEED to its seed and SERRATE_TEST_CASES to 1.
  TEST_CASE("random combinations of every option") {
    const auto first = static_cast<uint64_t>(setting("SERRATE_TEST_SEED", 1));
    const auto count = static_cast<uint64_t>(setting("SERRATE_TEST_CASES", 50));
    for (uint64_t seed = first; seed < first + count; ++seed) check_random_backward(seed);
  }
}
