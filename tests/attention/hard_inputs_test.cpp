// Inputs that have broken other libraries.
#include "attention/check.hpp"

using namespace attention_tests;

TEST_SUITE("attention/hard_inputs") {
  TEST_CASE("rows whose every key is masked are zero") {
    Inputs inputs({.queries = {6},
                   .dtype = kFloat32,
                   .heads = 1,
                   .dim = 16,
                   .bias = {Fill::kBool, "qk", false, Placement::kTight}});
    for (int64_t i = 0; i < 36; ++i) inputs.bias[i] = i / 6 == 2 || i / 6 == 5 ? 0 : 1;
    const Reference reference(inputs);
    for (const int64_t row : {2, 5}) {
      CHECK(same_bits(rows_of(reference.out, row, row + 1), filled(kFloat64, {1, 1, 16})));
      CHECK(reference.lse[row] == -kInfinity);
    }
    check(inputs);
  }

  TEST_CASE("a sequence with no keys gives zeros and a log-sum-exp of -inf") {
    const Inputs inputs({.queries = {4, 3, 5}, .keys = {7, 0, 2}, .dtype = kBFloat16});
    const Reference reference(inputs);
    CHECK(same_bits(rows_of(reference.out, 4, 7), filled(kFloat64, {3, 2, 64})));
    CHECK(reference.lse[inputs.lse_index(5, 1)] == -kInfinity);
    check(inputs);
  }

  TEST_CASE("70,000 sequences of one query and three keys") {
    check({.queries = Sizes(70000, 1), .keys = Sizes(70000, 3), .heads = 1});
  }

  TEST_CASE("70,000 padded sequences") {
    check({.queries = Random(1).lengths(70000, 0, 2),
           .heads = 1,
           .dim = 8,
           .q_storage = Storage::kPadded,
           .bias = {Fill::kNormal, "b11k", false, Placement::kTight},
           .alibi = {Fill::kNormal, "bh"}});
  }

  TEST_CASE("a sequence of more than 65,535 tokens") {
    check({.queries = {66000}, .heads = 1, .dim = 32, .left_span = 3, .causal = true});
    check({.queries = {2}, .keys = {66000}, .heads = 1, .dim = 32, .relative_bias = {Fill::kNormal, "e"}});
  }

  TEST_CASE("the most heads that are allowed") {
    check({.queries = {1}, .keys = {2}, .heads = 65535, .kv_heads = 3, .dim = 8});
  }
}
