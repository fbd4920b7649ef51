#include "attention/check.hpp"

using namespace attention_tests;

namespace {

constexpr Fill kFills[] = {Fill::kNormal, Fill::kMinusInfinity, Fill::kMinus10000, Fill::kLowest, Fill::kBool};

Case mixed(Case c) {
  c.queries = {5, 133, 0, 31};
  c.keys = {11, 201, 3, 29};
  return c;
}

}  // namespace

TEST_SUITE("attention/bias") {
  TEST_CASE("additive and boolean masks") {
    for (const Fill fill : kFills) {
      check_variants(mixed({.bias = {fill, "bhqk"}}));
      check_variants(mixed({.q_storage = Storage::kPadded, .causal = true, .bias = {fill, "b1qk", true}}));
    }
  }

  TEST_CASE("a mask at each tuned head size") {
    for (const int64_t dim : kTunedDims) {
      check(mixed({.dim = dim, .bias = {Fill::kMinusInfinity, "b1qk"}}));
      check(mixed({.dtype = kBFloat16, .dim = dim, .bias = {Fill::kNormal, "bhqk", true}}));
    }
  }

  TEST_CASE("a mask broadcasts over any axes") {
    for (const char* axes : {"1hqk", "b1qk", "bh1k", "bhq1", "11qk", "b11k", "1h11", "1111", "hqk", "qk", "1k", "k"}) {
      check(mixed({.heads = 4, .kv_heads = 2, .bias = {Fill::kMinusInfinity, axes}}));
      check(mixed({.dtype = kFloat32, .dim = 32, .bias = {Fill::kNormal, axes}}));
      check(mixed({.dtype = kBFloat16, .bias = {Fill::kBool, axes}}));
    }
  }

  TEST_CASE("a mask needs no alignment, and its last axis may be strided") {
    for (const Placement placement : {Placement::kTight, Placement::kOdd, Placement::kTransposed}) {
      check_variants(mixed({.bias = {Fill::kMinusInfinity, "bhqk", false, placement}}));
      check(mixed({.bias = {Fill::kNormal, "b1qk", true, placement}}));
      check(mixed({.bias = {Fill::kBool, "b1qk", false, placement}}));
      check(mixed({.bias = {Fill::kNormal, "k", false, placement}}));
    }
  }

  TEST_CASE("a mask that shows a band of keys") {
    for (const Case& c : banded_cases()) check(c);
  }

  TEST_CASE("packed blocks") {
    for (const Fill fill : kFills) check_variants(mixed({.block_bias = {fill, "he"}}));
    for (const char* axes : {"e", "1e", "he"}) {
      check(mixed({.spare_rows = 9, .causal = true, .block_bias = {Fill::kNormal, axes, true, Placement::kOdd}}));
      check(mixed({.q_storage = Storage::kPadded, .block_bias = {Fill::kBool, axes, false, Placement::kTransposed}}));
    }
    check({.queries = {64, 128, 16}, .block_bias = {Fill::kNormal, "he"}});
  }

  TEST_CASE("a relative-position table") {
    for (const int64_t radius : {0, 1, 20, 128, 1000}) {
      check_variants(mixed({.relative_bias = {Fill::kNormal, "he"}, .radius = radius}));
    }
    for (const char* axes : {"e", "1e", "he"}) {
      check(mixed({.top_left = true, .relative_bias = {Fill::kNormal, axes, true, Placement::kOdd}}));
      check(mixed({.causal = true, .relative_bias = {Fill::kMinusInfinity, axes, false, Placement::kTransposed}}));
    }
  }

  TEST_CASE("the three kinds of bias add up") {
    check_variants(mixed({.bias = {Fill::kNormal, "1hqk"},
                          .block_bias = {Fill::kMinusInfinity, "e", true},
                          .relative_bias = {Fill::kNormal, "he"}}));
  }
}
