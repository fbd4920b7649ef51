// The path that each card takes, given the code that was built and the driver.
#include "cuda/runtime/architectures.hpp"

#include <doctest/doctest.h>

using namespace serrate::cuda;

namespace {

const BuiltCode kPackage{.machine_code = {80, 89, 90, 100, 120}, .has_ptx = true, .toolkit = 13020};

std::string refusal(const BuiltCode& code, int card, int driver = 13020) {
  const PathChoice choice = choose_path(code, card, driver);
  CHECK(choice.path == SERRATE_PATH_NONE);
  return choice.refusal;
}

}  // namespace

TEST_SUITE("core/architectures") {
  TEST_CASE("machine code runs under a driver older than the toolkit, and only 9.0 takes the Hopper kernels") {
    for (const int card : {80, 86, 89, 100, 103, 120, 121}) {
      CAPTURE(card);
      CHECK(choose_path(kPackage, card, 13000).path == SERRATE_PATH_PORTABLE);
    }
    CHECK(choose_path(kPackage, 90, 13000).path == SERRATE_PATH_HOPPER);
  }

  TEST_CASE("PTX needs a driver as new as the toolkit") {
    for (const int card : {101, 110, 130}) {
      CAPTURE(card);
      CHECK(choose_path(kPackage, card, 13020).path == SERRATE_PATH_PORTABLE);
      CHECK(choose_path(kPackage, card, 14000).path == SERRATE_PATH_PORTABLE);
      CHECK(refusal(kPackage, card, 13010) ==
            "this library has only PTX of CUDA 13.2 for that card, which a driver for 13.1 cannot compile: update the "
            "driver, or build it with " +
                std::to_string(card) + " in SERRATE_CUDA_ARCHITECTURES");
    }
  }

  TEST_CASE("a card for which nothing was built is refused") {
    const BuiltCode some{.machine_code = {86, 100}, .has_ptx = false, .toolkit = 13000};
    for (const int card : {80, 87, 90, 101, 120}) {
      CHECK(refusal(some, card) == "this library has no code for that card: build it with " + std::to_string(card) +
                                       " in SERRATE_CUDA_ARCHITECTURES");
    }
    CHECK(refusal(kPackage, 75) == "this library needs 8.0 or later");
    CHECK(choose_path({.machine_code = {87}, .has_ptx = false, .toolkit = 13000}, 87, 13000).path ==
          SERRATE_PATH_PORTABLE);
  }

  TEST_CASE("PTX serves no card before 9.0, and holds no Hopper kernel") {
    const BuiltCode only_ptx{.machine_code = {}, .has_ptx = true, .toolkit = 13000};
    CHECK(refusal(only_ptx, 89).starts_with("this library has no code"));
    CHECK(choose_path(only_ptx, 90, 13000).path == SERRATE_PATH_PORTABLE);
  }

  TEST_CASE("the least driver is of the toolkit's major version, and 12.5 or later") {
    CHECK(least_driver(12080) == 12050);
    CHECK(least_driver(13000) == 13000);
    CHECK(least_driver(13020) == 13000);
  }
}
