// Float32 heads of more than 64 have a kernel of their own on Hopper, and beyond 128 two warps share each row.
#include "attention/check.hpp"

using namespace attention_tests;

namespace {

void check_wide(Case c) {
  c.dtype = kFloat32;
  for (const int64_t dim : {68, 256}) {
    c.dim = dim;
    check(c);
  }
}

}  // namespace

TEST_SUITE("attention/float32") {
  TEST_CASE("wide heads with masks and groups") {
    check_wide({.queries = {37, 0, 2}, .heads = 8, .kv_heads = 1, .causal = true});
    check_wide({.queries = {140, 3, 17}, .keys = {70, 0, 97}, .heads = 1, .causal = true});
    check_wide({.queries = {135}, .heads = 1, .q_storage = Storage::kPadded, .left_span = 40});
    check_wide({.queries = {9, 20}, .keys = {40, 3}});
    check_wide({.queries = {9, 20}, .keys = {40, 3}, .batch_invariant = true});
    check_wide({.queries = {65, 1}, .value_dim = 132, .sinks = {Fill::kNormal, "h"}});
  }

  TEST_CASE("wide heads with shaped scores") {
    check_wide({.queries = {70, 5}, .softcap = 3, .alibi = {Fill::kNormal, "bh"}});
    check_wide({.queries = {70, 5}, .bias = {Fill::kMinusInfinity, "bhqk"}});
    check_wide({.queries = {70, 5}, .left_span = 21, .dropout = {0.3}});
  }
}
