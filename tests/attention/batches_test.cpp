// Batches that strain the division of work.
#include "attention/check.hpp"

using namespace attention_tests;

TEST_SUITE("attention/batches") {
  TEST_CASE("sequences of several hundred tokens") {
    for (const int64_t dim : kTunedDims) {
      check({.queries = {385, 700}, .dtype = kFloat16, .heads = 1, .dim = dim, .causal = true});
      check({.queries = {513}, .dtype = kBFloat16, .heads = 1, .dim = dim});
    }
  }

  TEST_CASE("sequences of over a thousand tokens") {
    check({.queries = {1100}, .heads = 1});
    check({.queries = {1537}, .dtype = kBFloat16, .heads = 1, .dim = 128, .causal = true});
    check({.queries = {1025}, .dtype = kFloat32, .heads = 1, .causal = true});
    check({.queries = {2500, 7}, .heads = 1, .left_span = 65, .right_span = 65});
  }

  TEST_CASE("few queries over many keys, and the reverse") {
    for (const bool causal : {false, true}) {
      check_variants({.queries = {1, 5, 2000, 1}, .keys = {5000, 1500, 3, 2}, .kv_heads = 1, .causal = causal});
    }
  }

  TEST_CASE("a few long sequences among many tiny ones") {
    Sizes lengths = Random(1).lengths(150, 0, 20);
    lengths[0] = 130;
    lengths[77] = 600;
    lengths[149] = 260;
    check_variants({.queries = lengths});
    check_variants({.queries = lengths, .kv_heads = 1, .causal = true});
  }

  TEST_CASE("every length from 0 to 80") {
    Sizes lengths;
    for (int64_t i = 0; i <= 80; ++i) lengths.push_back(i * 37 % 81);
    check_variants({.queries = lengths, .heads = 3});
  }

  TEST_CASE("thousands of short sequences") {
    check({.queries = Random(2).lengths(5000, 0, 12), .dim = 32});
    check({.queries = Random(3).lengths(2049, 1, 20),
           .dtype = kBFloat16,
           .heads = 1,
           .block_bias = {Fill::kNormal, "e"}});
    check({.queries = Random(4).lengths(1025, 0, 9), .dtype = kFloat32, .dim = 32, .q_storage = Storage::kPadded});
  }

  TEST_CASE("long runs of empty sequences") {
    Sizes lengths(4000, 0);
    lengths[1500] = 150;
    lengths[3999] = 5;
    check_variants({.queries = lengths});
  }

  TEST_CASE("several times more tiles than a GPU has blocks") {
    Random random(5);
    check({.queries = random.lengths(40, 65, 200), .heads = 12, .kv_heads = 4, .dim = 32});
    check({.queries = random.lengths(60, 65, 140),
           .keys = random.lengths(60, 0, 280),
           .heads = 6,
           .kv_heads = 2,
           .causal = true});
    check({.queries = random.lengths(45, 65, 135),
           .dtype = kBFloat16,
           .heads = 8,
           .kv_heads = 1,
           .dim = 128,
           .causal = true});
  }

  TEST_CASE("more padding than real rows") {
    check({.queries = {5, 140, 0}, .q_storage = Storage::kPadded, .spare_rows = 1500});
    check({.queries = {5, 140, 0}, .first_offset = 1000, .spare_rows = 5000});
  }
}
