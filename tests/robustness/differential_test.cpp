#include <algorithm>
#include <cstdio>

#include "robustness/operations.hpp"

using namespace robustness;

TEST_SUITE("robustness/differential") {
  TEST_CASE("every operation in the ABI can be drawn") {
    std::vector<std::string> names;
    for (const Operation& operation : operations()) names.emplace_back(operation.name);
    std::ranges::sort(names);
    CHECK(names == operations_in_abi());
  }

  TEST_CASE("random calls of every operation match float64") {
    // Seeds go round this deck, so that even a short run meets every operation.
    std::vector<const Operation*> deck;
    for (const Operation& operation : operations()) deck.insert(deck.end(), operation.weight, &operation);
    const int64_t first = setting("SERRATE_TEST_SEED", 1), count = setting("SERRATE_TEST_CASES", 400);
    for (int64_t seed = first; seed < first + count; ++seed) {
      const Operation& operation = *deck[seed % std::ssize(deck)];
      INFO(std::string(operation.name), " with SERRATE_TEST_SEED=", seed, " SERRATE_TEST_CASES=1");
      Random random(seed);
      try {
        operation.draw(random);
      } catch (const std::runtime_error& error) {
        FAIL_CHECK(std::string(error.what()));
        // CUDA does not recover from a kernel's failure, so the draws that follow would say nothing new.
        for (const Backend& backend : backends()) must(finish(backend));
      }
    }
    std::printf("[serrate] %ld draws from seed %ld on\n", count, first);
  }
}
