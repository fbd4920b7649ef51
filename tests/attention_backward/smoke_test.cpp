// Few and small calls that reach every family of kernels: the suite to run under a memory checker.
#include "attention_backward/check.hpp"

using namespace attention_tests;

namespace {

// The last sequence ends inside a tile, where the buffers end.
Case mixed(Case c) {
  c.queries = {3, 0, 40, 17, 70};
  c.keys = {9, 2, 50, 0, 135};
  return c;
}

}  // namespace

TEST_SUITE("attention_backward/smoke") {
  TEST_CASE("each tuned head size") {
    for (const int64_t dim : kTunedDims) {
      check_backward(mixed({.dim = dim}));
      check_backward({.queries = {130, 5}, .dtype = kBFloat16, .kv_heads = 1, .dim = dim, .causal = true},
                     {.deterministic = true});
      check_backward(mixed({.dtype = kFloat32, .heads = 1, .dim = dim}));
    }
  }

  TEST_CASE("tall steps") {
    for (const int64_t dim : {64, 256}) check_backward({.queries = {2050}, .keys = {135}, .heads = 1, .dim = dim});
  }

  TEST_CASE("odd sizes and layouts") {
    check_backward(mixed({.dim = 7, .value_dim = 201, .memory = Memory::kOddGaps}), {.grad_lse = true});
    check_backward(mixed({.dim = 72, .value_dim = 40}));
    check_backward(mixed({.memory = Memory::kMisaligned}));
    check_backward(mixed({.q_storage = Storage::kPadded, .memory = Memory::kHeadsFirst, .index_dtype = kInt64}));
    check_backward(mixed({.q_storage = Storage::kPackedWithLengths, .memory = Memory::kFused, .first_offset = 3}));
  }

  TEST_CASE("score terms and dropout") {
    check_backward_variants(mixed({.bias = {Fill::kMinusInfinity, "bhqk"}}));
    check_backward(mixed({.block_bias = {Fill::kNormal, "he"}, .relative_bias = {Fill::kNormal, "he"}}));
    check_backward(
        mixed({.softcap = 3, .left_span = 40, .alibi = {Fill::kNormal, "bh"}, .sinks = {Fill::kNormal, "h"}}));
    check_backward_variants(mixed({.kv_heads = 1, .dropout = {.rate = 0.3}}));
  }
}
