// Concatenating and splitting, in the suite of kernels_test.cpp that the sanitizers run.
#include "jagged/joins.hpp"

using namespace jagged;

TEST_SUITE("robustness/kernels" * needs_gpu()) {
  TEST_CASE("jagged: joins") {
    Random random(1);
    for (const int64_t width : {3, 16}) {
      check(Join(random, kBFloat16, width, batch_of({5, 0, 37}, 1, 2), batch_of({2, 3, 0}), 1));
    }
  }
}
