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

  // In these the roundings of the row's factor, or of its mean, all fell the same way.
  TEST_CASE("rows on which a plain implementation is lucky") {
    Case wide{.dtype = kFloat64, .shape = {2, 1, 33231}, .kind = SERRATE_NORM_RMS, .seed = 9412676342726576320U};
    check_forward(wide);
    wide.shape = {539};
    wide.residual = true;
    wide.seed = 3054837467915775604;
    check_forward(wide);
    check_forward({.dtype = kFloat16, .shape = {288, 29}, .scale = false, .bias = false, .seed = 3545967739517684430});
  }
}

}  // namespace norm_tests
