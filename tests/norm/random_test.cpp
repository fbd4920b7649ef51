#include "norm/case.hpp"

namespace norm_tests {

TEST_SUITE("norm/random") {
  TEST_CASE("random calls match the reference") {
    Random random(setting("SERRATE_TEST_SEED", 1));
    for (int64_t count = setting("SERRATE_TEST_CASES", 150); count > 0; --count) {
      const Case test = random_case(random);
      check_forward(test);
      check_backward(test);
    }
  }
}

}  // namespace norm_tests
