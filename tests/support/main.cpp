#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>

#include "support/backend.hpp"

namespace {

constexpr int kNothingRan = 77;  // CTest reports this status as a skipped test.

bool ran_nothing = false;

// Adds the back ends to the summary, and notices a run in which every case was skipped or filtered out.
struct Reporter : doctest::ConsoleReporter {
  using ConsoleReporter::ConsoleReporter;

  // Says which configuration crashed, or was stopped by a time limit.
  void test_case_exception(const doctest::TestCaseException& exception) override {
    ConsoleReporter::test_case_exception(exception);
    if (exception.is_crash) log_contexts();
    s.flush();
  }

  void test_run_end(const doctest::TestRunStats& stats) override {
    ConsoleReporter::test_run_end(stats);
    s << "[serrate] back ends:";
    for (const harness::Backend& backend : harness::backends()) s << " " << backend.name;
    s << (harness::gpu_backends().empty() ? "; GPU cases were skipped\n" : "\n");
    ran_nothing = stats.numTestCasesPassingFilters == 0;
  }
};

}  // namespace

int main(int argc, char** argv) {
  try {
    harness::backends();
    doctest::registerReporter<Reporter>("serrate", 0, true);
    doctest::Context context(argc, argv);
    context.addFilter("reporters", "serrate");
    const int status = context.run();
    return ran_nothing ? kNothingRan : status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "serrate_tests: %s\n", error.what());
    return 1;
  }
}
