// Every other suite has NaN in its padding already. Here whole neighbours are spoiled as well.
#include "attention/check.hpp"

using namespace attention_tests;

namespace {

// Each sound sequence ends inside a tile, and has a spoiled one on either side.
Case with_spoiled_neighbours(Case c) {
  c.queries = {4, 5, 9, 70, 140, 131, 3, 20, 66};
  c.keys = {6, 3, 20, 150, 129, 75, 2, 37, 70};
  c.spoiled = {0, 2, 4, 6, 8};
  return c;
}

}  // namespace

TEST_SUITE("attention/isolation") {
  TEST_CASE("NaN and Inf stay in their own sequence") {
    for (const double padding : {kNaN, kInfinity}) {
      for (const Storage storage : {Storage::kPacked, Storage::kPackedWithLengths, Storage::kPadded}) {
        check_variants(with_spoiled_neighbours({.q_storage = storage, .causal = padding > 0, .padding = padding}));
      }
    }
  }

  TEST_CASE("NaN and Inf in a neighbour's bias, or in the bias's padding, stay there") {
    for (const double padding : {kNaN, kInfinity}) {
      check_variants(with_spoiled_neighbours({.bias = {Fill::kNormal, "bhqk"}, .padding = padding}));
      check_variants(with_spoiled_neighbours({.block_bias = {Fill::kNormal, "he"}, .padding = padding}));
    }
  }

  TEST_CASE("a block that has worked on a spoiled sequence carries nothing over") {
    Case c{.queries = Random(1).lengths(160, 1, 100), .heads = 4, .kv_heads = 1, .dim = 32};
    for (int64_t b = 0; b < c.batch(); b += 2) c.spoiled.push_back(b);
    check(c);
  }

  TEST_CASE("a spoiled neighbour does not reach a soft cap, ALiBi or the widest heads" * needs_gpu()) {
    for (const int64_t dim : {64, 128, 256}) {
      check(with_spoiled_neighbours({.heads = 1, .dim = dim, .softcap = 30}));
      check(with_spoiled_neighbours({.heads = 1, .dim = dim, .alibi = {Fill::kNormal, "h"}, .padding = kInfinity}));
    }
  }

  TEST_CASE("a head size between the tuned ones reads nothing of the next head or row") {
    for (const int64_t dim : {24, 40, 72, 200}) {
      check(with_spoiled_neighbours({.dim = dim, .memory = Memory::kAlignedGaps}));
    }
  }

  TEST_CASE("NaN in a query spoils that row alone, and is not hidden") {
    for (const int32_t dtype : kFloatTypes) {
      Inputs inputs({.queries = {9, 140}, .dtype = dtype, .heads = 1});
      Reference reference(inputs);
      for (const int64_t row : {4, 100}) {
        inputs.q[row * 64] = reference.lse[row] = kNaN;
        for (int64_t d = 0; d < 64; ++d) reference.out[row * 64 + d] = kNaN;
      }
      for (const Backend& backend : backends()) check_routes(Call(backend, inputs), inputs, reference);
    }
  }
}
