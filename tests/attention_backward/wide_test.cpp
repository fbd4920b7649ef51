// Heads of more than 256, forward and backward.
#include "attention_backward/check.hpp"

using namespace attention_tests;

namespace {

constexpr std::pair<int64_t, int64_t> kSizes[] = {{512, 512}, {576, 512}, {576, 576}, {264, 64}, {40, 320}};

Case mixed(Case c) {
  c.queries = {3, 0, 70, 17};
  c.keys = {9, 2, 135, 0};
  return c;
}

void check_both(const Case& c, const Backward& options = {}) {
  check(c);
  check_backward(c, options);
}

}  // namespace

TEST_SUITE("attention_backward/wide") {
  TEST_CASE("each type takes wide keys, wide values or both") {
    for (const auto& [dim, value_dim] : kSizes) {
      check_both(mixed({.kv_heads = 1, .dim = dim, .value_dim = value_dim}));
      check_both(
          {.queries = {150, 5}, .dtype = kBFloat16, .heads = 1, .dim = dim, .value_dim = value_dim, .causal = true},
          {.deterministic = true});
      check_both(mixed({.dtype = kFloat32, .heads = 1, .dim = dim, .value_dim = value_dim}));
    }
  }

  TEST_CASE("wide heads take every option, and count each term's gradient once") {
    for (const int32_t dtype : {kFloat16, kBFloat16, kFloat32}) {
      const int64_t dim = dtype == kBFloat16 ? 576 : 512;
      const auto wide = [&](Case c) {
        c.dtype = dtype;
        c.dim = dim;
        c.value_dim = 512;
        return mixed(c);
      };
      check_both(wide({.softcap = 3, .left_span = 40, .alibi = {Fill::kNormal, "bh"}, .sinks = {Fill::kNormal, "h"}}),
                 {.grad_lse = true});
      check_both(wide({.bias = {Fill::kMinusInfinity, "bhqk"}, .dropout = {.rate = 0.3}}));
      for (const bool deterministic : {false, true}) {
        check_both(wide({.block_bias = {Fill::kNormal, "he"}, .relative_bias = {Fill::kNormal, "he"}}),
                   {.deterministic = deterministic});
      }
    }
  }

  TEST_CASE("wide heads under masks of the lowest float, and under bands") {
    check_both(mixed({.dtype = kBFloat16, .dim = 512, .bias = {Fill::kLowest, "bhqk", true}}));
    check_both({.queries = {200, 70},
                .keys = {390, 260},
                .heads = 1,
                .dim = 320,
                .bias = {Fill::kBool, "b1qk", false, Placement::kAligned, true}});
  }

  TEST_CASE("wide heads in odd sizes and layouts") {
    check_both(mixed({.dim = 257, .value_dim = 515, .memory = Memory::kOddGaps}));
    check_both(mixed({.dtype = kFloat32, .heads = 1, .dim = 300, .memory = Memory::kMisaligned}));
    check_both(mixed({.dim = 512, .q_storage = Storage::kPadded, .memory = Memory::kHeadsFirst, .spare_rows = 3}));
    check_both(mixed({.dim = 384, .q_storage = Storage::kPackedWithLengths, .first_offset = 3, .spoiled = {0}}));
  }
}
