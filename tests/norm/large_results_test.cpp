// From 32 MiB on, the CPU takes the page faults of a dense result in bulk, a few rows ahead of writing them.
#include "norm/case.hpp"

namespace norm_tests {

TEST_SUITE("norm/large_results") {
  TEST_CASE("results that start inside a page, and replace their inputs") {
    const Case test{
        .shape = {8401, 1001}, .residual = true, .sum = true, .in_place = true, .placement = Placement::kShifted};
    check_forward(test);
    check_backward(test);
  }
}

}  // namespace norm_tests
