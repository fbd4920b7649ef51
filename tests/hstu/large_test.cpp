// Long sequences and large batches, with masks that keep the reference quick.
#include "hstu/check.hpp"

using namespace hstu_tests;

TEST_SUITE("hstu/large") {
  TEST_CASE("a lifelong history under a window") {
    for (const int32_t dtype : {kFloat32, kBFloat16}) {
      check({.lengths = {70000, 3},
             .dtype = dtype,
             .heads = 1,
             .kv_heads = 1,
             .dim = 16,
             .value_dim = 16,
             .contexts = {2, 0},
             .targets = {3, 1},
             .window = 9,
             .full_rows = 2,
             .positions = Table::kVector,
             .times = Table::kVector});
    }
  }

  TEST_CASE("many candidates after a short history") {
    check({.lengths = {5000}, .dtype = kBFloat16, .dim = 64, .value_dim = 64, .target_count = 4980, .group_size = 3});
  }

  TEST_CASE("a few queries on a long cache") {
    check_variants({.lengths = {9000, 5}, .queries = {4, 2}, .target_count = 2, .times = Table::kVector});
  }

  TEST_CASE("one long sequence with no window") {
    check({.lengths = {1300}, .dtype = kFloat16, .heads = 1, .kv_heads = 1, .dim = 64, .context_count = 70});
  }

  TEST_CASE("more sequences than one axis of a grid holds") {
    Random random(1);
    Case c{
        .lengths = random.lengths(70000, 0, 2), .dtype = kFloat16, .heads = 1, .kv_heads = 1, .dim = 8, .value_dim = 8};
    for (const int64_t length : c.lengths) c.targets.push_back(random.integer(0, length));
    check(c);
  }
}
