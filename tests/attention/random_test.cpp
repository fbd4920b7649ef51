#include "attention/check.hpp"

using namespace attention_tests;

TEST_SUITE("attention/random") {
  // To repeat a failure, set SERRATE_TEST_SEED to its seed and SERRATE_TEST_CASES to 1.
  TEST_CASE("random combinations of every option") {
    const auto first = static_cast<uint64_t>(setting("SERRATE_TEST_SEED", 1));
    const auto count = static_cast<uint64_t>(setting("SERRATE_TEST_CASES", 200));
    for (uint64_t seed = first; seed < first + count; ++seed) check(random_case(seed));
  }
}
