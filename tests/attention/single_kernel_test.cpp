// Calls that are small enough for the Hopper kernel to schedule by itself, and those just too large.
#include "attention/check.hpp"

using namespace attention_tests;

TEST_SUITE("attention/single_kernel" * needs_gpu()) {
  TEST_CASE("batches of one, of two, and around the largest") {
    for (const int64_t batch : {int64_t{1}, int64_t{2}, kLargestSingleKernelBatch - 1, kLargestSingleKernelBatch,
                                kLargestSingleKernelBatch + 1}) {
      Sizes lengths = Random(batch).lengths(batch, 0, 46);
      lengths.back() = 150;
      check({.queries = lengths, .heads = 1, .dim = 32});
      check({.queries = lengths, .dtype = kBFloat16, .heads = 1, .dim = 128, .causal = true});
      check({.queries = lengths, .heads = 1, .dim = 96, .softcap = 20});
    }
  }

  TEST_CASE("one sequence, in items of each size") {
    for (const int64_t heads : {1, 40, 60, 100}) {
      check({.queries = {260}, .keys = {70}, .heads = heads, .dim = 16});
      check({.queries = {130}, .keys = {70}, .dtype = kBFloat16, .heads = heads, .dim = 72, .value_dim = 8});
    }
  }

  TEST_CASE("about as many items as the blocks have room for") {
    // 132 blocks hold 1,980 items, and each of these sequences has one for every head.
    for (const int64_t batch : {131, 132, 133}) {
      check({.queries = Sizes(batch, 3),
             .keys = Sizes(batch, 22),
             .heads = 15,
             .dim = 8,
             .q_storage = Storage::kPadded,
             .kv_storage = Storage::kPacked});
    }
  }

  TEST_CASE("blocks whose items are of one Q tile, one after another") {
    // With a mean of less than one query, the host expects few items and makes them small. The keys are too many
    // for the spread tiles, except with heads of 256.
    Case c{.queries = Sizes(250, 1), .keys = Sizes(250, 34), .heads = 5, .kv_heads = 1, .value_dim = 8};
    c.queries[7] = 0;
    c.keys[100] = 300;
    for (const int64_t dim : {96, 128, 256}) {
      c.dim = dim;
      check(c);
    }
  }

  TEST_CASE("padding and margins") {
    for (const int64_t dim : {64, 256}) {
      for (const int64_t heads : {1, 5}) {
        const Case c{.queries = {70, 0, 9, 33}, .heads = heads, .dim = dim};
        std::vector<Case> cases(3, c);
        cases[0].q_storage = cases[0].kv_storage = Storage::kPadded;
        cases[1].q_storage = cases[1].kv_storage = Storage::kPackedWithLengths;
        cases[1].first_offset = 1;
        cases[2].first_offset = 301;
        for (Case& each : cases) {
          each.spare_rows = 45;
          check(each);
        }
      }
    }
  }

  TEST_CASE("more padded heads than the blocks' warps look at in one pass") {
    Sizes lengths = Random(1).lengths(500, 0, 2);
    lengths[0] = lengths[333] = lengths[499] = 100;
    check({.queries = lengths, .heads = 9, .dim = 8, .q_storage = Storage::kPackedWithLengths});
  }
}
