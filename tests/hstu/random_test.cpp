#include "hstu/check.hpp"

using namespace hstu_tests;

TEST_SUITE("hstu/random") {
  TEST_CASE("random types, shapes, layouts and options") {
    const int64_t first = setting("SERRATE_TEST_SEED", 1);
    for (int64_t seed = first; seed < first + setting("SERRATE_TEST_CASES", 100); ++seed) check(random_case(seed));
  }
}
