// The promised accuracy, on calls with enough rows alike that chance does not decide it.
#include "attention/check.hpp"

using namespace attention_tests;

namespace {

void check_accuracy(const Case& c) {
  const Inputs inputs(c);
  const Reference reference(inputs);
  for (const Backend& backend : backends()) {
    const std::string configuration = backend.name + ": " + describe(c);
    INFO(configuration);
    const Call call(backend, inputs);
    must(call.run());
    expect(is_accurate(call.out.read(), reference.out, reference.plain_out));
  }
}

}  // namespace

TEST_SUITE("attention/accuracy") {
  TEST_CASE("the error is at most twice that of a plain implementation in the same type") {
    for (const int32_t dtype : kFloatTypes) {
      for (const int64_t dim : {32, 128}) {
        check_accuracy({.queries = Sizes(100, 12), .dtype = dtype, .dim = dim});
        check_accuracy({.queries = Sizes(4, 200), .dtype = dtype, .dim = dim, .q_deviation = 3});
      }
      check_accuracy({.queries = {300}, .keys = {2000}, .dtype = dtype});
      check_accuracy({.queries = Sizes(10, 100), .dtype = dtype, .causal = true, .bias = {Fill::kNormal, "bhqk"}});
      check_accuracy({.queries = Sizes(10, 100), .dtype = dtype, .softcap = 30, .alibi = {Fill::kNormal, "h"}});
    }
  }

  TEST_CASE("the same holds for wide float32 heads") {
    for (const int64_t dim : {68, 128, 256}) {
      check_accuracy({.queries = Sizes(30, 12), .dtype = kFloat32, .dim = dim});
      check_accuracy({.queries = Sizes(2, 100), .dtype = kFloat32, .dim = dim, .q_deviation = 3});
    }
  }
}
