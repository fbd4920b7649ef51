// Conditions that explain their own failure inside CHECK and REQUIRE.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <string>

#include "serrate/core.h"

namespace harness {

struct [[nodiscard]] Verdict {
  std::string problem;  // Empty when the condition holds.

  explicit operator bool() const { return problem.empty(); }
};

doctest::String toString(const Verdict& verdict);  // NOLINT(readability-identifier-naming): doctest looks for it.

// What an entry of the C ABI returned.
struct [[nodiscard]] Outcome {
  int32_t code = SERRATE_OK;
  std::string message;

  Outcome(serrate_error* error = nullptr);  // NOLINT(google-explicit-constructor): takes over an entry's result.
};

Verdict succeeds(const Outcome& outcome);
// The outcome has this code, and its message contains `part`.
Verdict fails_with(const Outcome& outcome, int32_t code, const std::string& part);
// For set-up that is not under test: a failure ends the test case.
void must(const Outcome& outcome);

[[gnu::format(printf, 1, 2)]] std::string text(const char* format, ...);

}  // namespace harness
