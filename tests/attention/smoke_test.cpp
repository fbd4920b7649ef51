// Few and small calls that reach every family of kernels: the suite to run under a memory checker.
#include "attention/check.hpp"

using namespace attention_tests;

namespace {

// The last sequence ends inside a tile, where the buffers end.
Case mixed(Case c) {
  c.queries = {3, 0, 40, 17, 135};
  c.keys = {9, 2, 50, 0, 263};
  return c;
}

}  // namespace

TEST_SUITE("attention/smoke") {
  TEST_CASE("each tuned head size") {
    for (const int64_t dim : kTunedDims) {
      check(mixed({.dim = dim}));
      check({.queries = {130, 5}, .dtype = kBFloat16, .kv_heads = 1, .dim = dim, .causal = true});
      check(mixed({.dtype = kFloat32, .heads = 1, .dim = dim, .allow_tf32 = dim == 96}));
    }
  }

  TEST_CASE("odd sizes and layouts") {
    check(mixed({.dim = 7, .value_dim = 201, .memory = Memory::kOddGaps}));
    check(mixed({.dim = 72, .value_dim = 40}));
    check_variants(mixed({.memory = Memory::kMisaligned}));
    check_variants(mixed({.q_storage = Storage::kPadded, .memory = Memory::kHeadsFirst, .index_dtype = kInt64}));
    check(mixed({.q_storage = Storage::kPackedWithLengths, .memory = Memory::kFused, .first_offset = 3}));
  }

  TEST_CASE("score terms") {
    check_variants(mixed({.bias = {Fill::kMinusInfinity, "bhqk"}}));
    check_variants(mixed({.bias = {Fill::kBool, "b1qk", false, Placement::kTight}}));
    check({.queries = {133, 5}, .bias = {Fill::kNormal, "b11k", true, Placement::kTight}});
    check(mixed({.softcap = 5}));
    check(mixed({.dtype = kBFloat16, .dim = 128, .alibi = {Fill::kNormal, "h"}}));
    check_variants(mixed({.block_bias = {Fill::kNormal, "he"}, .relative_bias = {Fill::kNormal, "he"}}));
    check_variants(
        mixed({.softcap = 3, .left_span = 40, .alibi = {Fill::kNormal, "bh"}, .sinks = {Fill::kNormal, "h"}}));
  }
}
