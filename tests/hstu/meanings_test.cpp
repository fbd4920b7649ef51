// Each option in turn, forward and backward, on lengths that cross the edges of every back end's tiles.
#include "core/math/hstu.hpp"
#include "hstu/check.hpp"

using namespace hstu_tests;

TEST_SUITE("hstu/meanings") {
  TEST_CASE("causal") { check_variants({.lengths = {1, 0, 63, 129, 270}}); }

  TEST_CASE("contextual tokens") {
    check_variants({.lengths = {5, 0, 200, 140, 90}, .contexts = {5, 0, 3, 131, 1}});
    check_variants({.lengths = {3, 0, 150}, .context_count = 3});
  }

  TEST_CASE("targets") {
    check_variants({.lengths = {5, 330, 140, 90}, .targets = {5, 270, 1, 0}});
    check_variants({.lengths = {7, 0, 150}, .context_count = 2, .target_count = 5});
  }

  TEST_CASE("groups of targets") {
    for (const int64_t size : {int64_t{3}, int64_t{100}, INT64_MAX}) {
      check_variants({.lengths = {4, 300}, .targets = {4, 263}, .group_size = size});
    }
  }

  TEST_CASE("a window, which the contextual tokens leave together and the targets share") {
    for (const int64_t window : {int64_t{1}, int64_t{70}, INT64_MAX}) {
      check_variants({.lengths = {9, 340}, .contexts = {2, 30}, .targets = {3, 50}, .window = window});
    }
  }

  TEST_CASE("rows that are free of the window") {
    check_variants({.lengths = {9, 450}, .contexts = {2, 4}, .targets = {3, 20}, .window = 17, .full_rows = 30});
  }

  TEST_CASE("cached queries") {
    check_variants({.lengths = {300, 40, 7, 200, 9},
                    .queries = {1, 0, 7, 135, 8},
                    .contexts = {2, 0, 1, 70, 3},
                    .targets = {1, 5, 2, 20, 0},
                    .positions = Table::kVector,
                    .times = Table::kVector});
  }

  TEST_CASE("a value width of its own") {
    for (const int32_t dtype : kFloatTypes) {
      for (const auto& [dim, value_dim] : {std::pair{128, 64}, {32, 256}, {256, 256}, {1, 5}}) {
        check({.lengths = {20, 140}, .dtype = dtype, .dim = dim, .value_dim = value_dim, .target_count = 9});
      }
    }
  }

  TEST_CASE("grouped key heads") {
    check_variants({.lengths = {3, 20, 135}, .heads = 6, .target_count = 2, .positions = Table::kEachHead});
  }

  TEST_CASE("times that rise, in seconds and in milliseconds") {
    const Case rising{
        .lengths = {40, 640}, .heads = 1, .kv_heads = 1, .positions = Table::kVector, .times = Table::kVector};
    for (const auto& [gap, buckets] : {std::pair{0.4, 129}, {3600.0, 129}, {3600.0, 46}, {4e6, 129}}) {
      for (const int64_t dim : {64, 128}) {
        Case c = rising;
        c.dtype = dim == 64 ? kFloat16 : kBFloat16;
        c.dim = c.value_dim = dim;
        c.buckets = buckets;
        c.mean_gap = gap;
        c.index_dtype = gap > 1e6 ? kInt64 : kInt32;
        check(c);
      }
    }
  }

  TEST_CASE("distances on both sides of each bucket's edge") {
    constexpr int64_t kEdges = 74;  // The last ones are past 2^31.
    // The other keys lie at the edge too, or in the first buckets.
    for (const bool is_narrow : {true, false}) {
      for (const int64_t length : {6, 70}) {
        Inputs in({.lengths = Sizes(kEdges, length),
                   .dtype = kBFloat16,
                   .heads = 1,
                   .kv_heads = 1,
                   .alpha = 1,
                   .times = Table::kVector,
                   .has_query_times = true,
                   .index_dtype = kInt64});
        for (int64_t row = 0; row < kEdges * length; ++row) {
          const auto edge = static_cast<int64_t>(serrate::time_thresholds()[row / length]);
          in.q_timestamps[row] = 0;
          in.timestamps[row] = static_cast<double>(is_narrow || row % length < 2 ? edge - row % 2 : row % 3);
        }
        check(in);
      }
    }
  }

  TEST_CASE("the biases, before alpha, and their gradients") {
    for (const Table table : {Table::kVector, Table::kEachHead}) {
      check_variants({.lengths = {1, 30, 200}, .context_count = 1, .positions = table});
      check_variants({.lengths = {1, 30, 200}, .alpha = 0.05, .times = table, .index_dtype = kInt64});
    }
    check_variants({.lengths = {30, 200},
                    .target_count = 20,
                    .positions = Table::kOneHead,
                    .times = Table::kEachHead,
                    .radius = 250,
                    .buckets = 40,
                    .has_narrow_tables = true,
                    .has_query_times = true});
  }

  TEST_CASE("scores far from zero") { check_variants({.lengths = {30, 200}, .scale = 1.0 / 4096, .alpha = 8}); }

  TEST_CASE("a small scale is applied after the sum, where float16 does not lose the weights") {
    check({.lengths = {600}, .dtype = kFloat16, .heads = 1, .kv_heads = 1, .dim = 64, .value_dim = 64, .scale = 1e-5});
  }
}
