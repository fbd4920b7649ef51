#include "serrate/round.h"

#include <cmath>

#include "norm/case.hpp"

namespace norm_tests {
namespace {

constexpr int32_t kAway = SERRATE_TIES_AWAY;
constexpr int32_t kEven = SERRATE_TIES_EVEN;

Outcome run_round(const Backend& backend, serrate_tensor x, serrate_tensor out, int32_t decimals, int32_t ties) {
  const serrate_round_args args{sizeof args, x, out, decimals, ties};
  return run(backend, serrate_round_workspace_size, serrate_round, args);
}

Array tiled(int32_t dtype, const std::vector<double>& values) {
  Array array = filled(dtype, {35});
  for (int64_t i = 0; i < array.size(); ++i) array[i] = round_to(dtype, values[i % values.size()]);
  return array;
}

// In 35 elements each value meets a GPU's vector path and its scalar one.
void check_round(int32_t dtype, int32_t decimals, int32_t ties, const std::vector<double>& values,
                 const std::vector<double>& wanted) {
  INFO(text("%s decimals=%d ties=%d", dtype_name(dtype), decimals, ties));
  for (const Backend& backend : backends()) {
    CAPTURE(backend.name);
    const DeviceTensor x = input(backend, tiled(dtype, values));
    const DeviceTensor out = output(backend, dtype, {35}, {.misalignment = 1});
    for (const DeviceTensor& target : {out, x}) {
      REQUIRE(succeeds(run_round(backend, x, target, decimals, ties)));
      CHECK(same_bits(target.read(), tiled(dtype, wanted)));
    }
  }
}

}  // namespace

TEST_SUITE("elementwise/round") {
  TEST_CASE("each rule for ties holds on every path") {
    for (const int32_t dtype : kNormTypes) {
      check_round(dtype, 0, kEven, {-2.5, -0.5, 0.5, 1.5, 6.5}, {-2, -0.0, 0, 2, 6});
      check_round(dtype, 0, kAway, {-2.5, -0.5, 0.5, 1.5, 6.5}, {-3, -1, 1, 2, 7});
      check_round(dtype, 2, kEven, {0.125, -0.375, -0.001}, {0.12, -0.38, -0.0});
      check_round(dtype, 2, kAway, {0.125, -0.375, -0.001}, {0.13, -0.38, -0.0});
      check_round(dtype, -1, kEven, {25, -35, -4}, {20, -40, -0.0});
      check_round(dtype, -1, kAway, {25, -35, -4}, {30, -40, -0.0});
      check_round(dtype, 0, kAway, {0.5 - spacing(dtype, 0.4)}, {0});
    }
  }

  TEST_CASE("nothing overflows, whatever the decimals") {
    for (const int32_t dtype : kNormTypes) {
      const double most = largest_finite(dtype);
      for (const int32_t decimals : {39, 308, 309, 400, INT32_MAX}) {
        const std::vector<double> kept = {most, -most, 1.5, -0.0, 0, kInfinity, -kInfinity, kNaN};
        check_round(dtype, decimals, kAway, kept, kept);
      }
      for (const int32_t decimals : {-309, INT32_MIN}) {
        check_round(dtype, decimals, kAway, {most, -1, kInfinity, kNaN}, {0, -0.0, kInfinity, kNaN});
      }
    }
    check_round(kFloat16, -3, kAway, {65504, -65504, 64000}, {65504, -65504, 64000});
    check_round(kFloat32, -39, kAway, {3e38}, {0});
    check_round(kFloat64, -308, kAway, {1.7e308, -1.2e308}, {largest_finite(kFloat64), -1e308});
  }

  TEST_CASE("float64 keeps its precision") {
    check_round(kFloat64, 12, kEven, {0.1234567890126}, {0.123456789013});
    check_round(kFloat64, -23, kEven, {1.2e23}, {1e23});
    check_round(kFloat64, 310, kEven, {1.26e-309, 4e-311}, {1.3e-309, 0});
  }

  TEST_CASE("integers are rounded exactly") {
    for (const int32_t dtype : kIndexTypes) {
      check_round(dtype, 3, kAway, {25, -7}, {25, -7});
      check_round(dtype, -1, kAway, {25, -35, 14, -16}, {30, -40, 10, -20});
      check_round(dtype, -1, kEven, {25, -35, 14, -16}, {20, -40, 10, -20});
      check_round(dtype, -20, kAway, {INT32_MAX}, {0});
    }
    check_round(kInt32, -1, kAway, {INT32_MAX, INT32_MIN}, {INT32_MAX, INT32_MIN});
    check_round(kInt64, -19, kAway, {-0x1p63, 4e18}, {-0x1p63, 0});
  }

  TEST_CASE("any shape and strides give the float64 result") {
    Random random(2);
    for (const Sizes& shape : {Sizes{}, Sizes{0}, Sizes{4, 0}, Sizes{7, 1}, Sizes{3, 5, 1000}, Sizes{300, 3, 7}}) {
      const Array array = random.normals(kFloat32, shape, 100);
      Array wanted = array;
      for (double& value : wanted.values) value = round_to(kFloat32, std::round(value * 10) / 10);
      for (const Backend& backend : backends()) {
        const DeviceTensor x = input(backend, array, {shape.size() == 3 ? strides_for(shape, 4, {1, 0, 2}) : Sizes{}});
        const DeviceTensor out =
            output(backend, kFloat32, shape, {shape.size() == 2 ? strides_for(shape, 2) : Sizes{}});
        REQUIRE(succeeds(run_round(backend, x, out, 1, kAway)));
        CHECK(same_bits(out.read(), wanted));
      }
    }
  }

  TEST_CASE("wrong arguments are named") {
    const Backend& backend = backends().front();
    const serrate_tensor x = shape_only(kFloat32, {4});
    CHECK(fails_with(run_round(backend, x, x, 0, 2), SERRATE_ERROR_INVALID_ARGUMENT, "ties is 2"));
    CHECK(fails_with(run_round(backend, x, shape_only(kFloat32, {5}), 0, 0), SERRATE_ERROR_INVALID_ARGUMENT,
                     "out has shape [5]"));
    CHECK(fails_with(run_round(backend, shape_only(kBool, {4}), x, 0, 0), SERRATE_ERROR_INVALID_ARGUMENT, "x is bool"));
  }
}

}  // namespace norm_tests
