#include <algorithm>
#include <cfloat>
#include <cmath>

#include "norm/case.hpp"

namespace norm_tests {
namespace {

// Either side of each size at which a GPU changes its group of threads, its packets or its passes.
const Sizes kWidths = {1,    2,    7,    8,    24,   31,    33,    47,    64,    72,    100,
                       128,  136,  255,  333,  384,  512,   768,   776,   1001,  1024,  1032,
                       1536, 3001, 4096, 6152, 8200, 12296, 16384, 24577, 32768, 32776, 70001};

Array normalized(const Backend& backend, const Array& array, double epsilon = 0) {
  const DeviceTensor x = input(backend, array);
  const DeviceTensor out = output(backend, array.dtype, array.shape);
  must(run_norm(backend, {.struct_size = sizeof(serrate_norm_args), .x = x, .out = out, .epsilon = epsilon}));
  return out.read();
}

}  // namespace

TEST_SUITE("norm/forward") {
  TEST_CASE("every width is right in every type") {
    for (const int32_t dtype : kNormTypes) {
      for (const int64_t width : kWidths) {
        check_forward({.dtype = dtype, .shape = {3 + 5000 / width, width}, .residual = width % 3 == 0});
      }
    }
  }

  TEST_CASE("each option is right alone, in every layout") {
    for (const int64_t width : {64, 100, 1001, 1536, 33008}) {
      for (const Placement placement : kPlacements) {
        const Case base{.dtype = width == 1536 ? kFloat32 : kBFloat16,
                        .shape = {2, 2 + 900 / width, width},
                        .placement = placement};
        for (bool Case::*option : {&Case::scale, &Case::bias, &Case::wide_parameters, &Case::residual, &Case::x_bias,
                                   &Case::sum, &Case::int8, &Case::in_place}) {
          Case test = base;
          test.*option = !(test.*option);
          check_forward(test);
        }
      }
    }
  }

  TEST_CASE("rows that no cluster of blocks holds take every option too") {
    check_forward({.dtype = kFloat16, .shape = {2, 262160}, .residual = true, .sum = true, .in_place = true});
    check_forward({.shape = {2, 131075}, .kind = SERRATE_NORM_RMS, .x_bias = true, .int8 = true, .dropout_rate = 0.5});
  }

  TEST_CASE("several axes are normalised together") {
    for (const int32_t norm_rank : {1, 2, 3, 4}) check_forward({.shape = {3, 5, 6, 7}, .norm_rank = norm_rank});
    check_forward({.shape = {2, 3, 2, 2, 3, 2, 2, 40}, .placement = Placement::kTransposed});
  }

  TEST_CASE("no rows is no work") {
    for (const Sizes& shape : {Sizes{0, 8}, Sizes{3, 0, 40000}})
      check_forward({.shape = shape, .residual = true, .sum = true});
  }

  TEST_CASE("the variance survives a large mean") {
    for (const int64_t width : {100, 4096, 70000, 140000}) {
      const Inputs inputs = inputs_of({.shape = {4, width}, .scale = false, .bias = false, .mean = 1e6});
      const Array exact = reference_norm(inputs, Precision::kExact).out;
      for (const Backend& backend : backends()) CHECK(is_close(normalized(backend, inputs.x), exact, 1e-5));
    }
  }

  TEST_CASE("a constant row gives zeros") {
    for (const Backend& backend : backends()) {
      for (const int64_t width : {3, 1001, 50000}) {
        CHECK(
            is_close(normalized(backend, filled(kFloat32, {2, width}, 123456.7)), filled(kFloat32, {2, width}), 1e-5));
      }
    }
  }

  TEST_CASE("float16 rows may have squares beyond float16") {
    const Array x{kFloat16, {1, 4}, {60000, -60000, 60000, -60000}};
    for (const Backend& backend : backends())
      CHECK(same_bits(normalized(backend, x), {kFloat16, {1, 4}, {1, -1, 1, -1}}));
  }

  TEST_CASE("rows whose squares overflow are normalised, and their neighbours keep their bits") {
    for (const int32_t dtype : {kFloat32, kBFloat16, kFloat64}) {
      for (const int64_t width : {8, 1001, 4096, 40000, 300000}) {
        if (width > 4096 && gpu_backends().empty()) break;  // These take a GPU's clusters and passes.
        // In row 1 only the sum overflows, in row 2 each square, and in row 3 one.
        const Array small = Random(4).normals(dtype, {4, width});
        const int half_range = dtype == kFloat64 ? 512 : 64;
        Array large = small;
        for (int64_t i = width; i < 3 * width; ++i)
          large[i] = std::ldexp(small[i], half_range + (i < 2 * width ? -1 : 30));
        large[4 * width - 1] = std::ldexp(1, half_range + 40);
        Array shrunk = large;
        for (int64_t i = width; i < 4 * width; ++i)
          shrunk[i] = std::ldexp(large[i], 20 - half_range - (i < 2 * width ? 0 : 30));
        const Results exact = reference_norm({.x = shrunk, .epsilon = 1e-5}, Precision::kExact);
        const Results plain = reference_norm({.x = shrunk, .epsilon = 1e-5}, Precision::kPlain);
        for (const Backend& backend : backends()) {
          INFO(backend.name, " ", dtype, " ", width);
          const DeviceTensor x = input(backend, large);
          const DeviceTensor out = output(backend, dtype, large.shape);
          const DeviceTensor variance = output(backend, plain.variance.dtype, {4});
          serrate_norm_args args{.struct_size = sizeof args, .x = x, .out = out};
          args.variance = variance;
          must(run_norm(backend, args));
          const Array found = out.read();
          CHECK(is_accurate(found, exact.out, plain.out));
          CHECK(std::equal(found.values.begin(), found.values.begin() + width,
                           normalized(backend, small).values.begin()));
          CHECK(std::ldexp(variance.read()[1], 40 - 2 * half_range) == doctest::Approx(exact.variance[1]));
          CHECK(variance.read()[2] == kInfinity);
        }
      }
    }
  }

  TEST_CASE("epsilon is added to the variance, and may be zero") {
    const Array x{kFloat32, {2}, {-1, 1}};
    for (const Backend& backend : backends()) {
      CHECK(same_bits(normalized(backend, x, 3), {kFloat32, {2}, {-0.5, 0.5}}));
      CHECK(same_bits(normalized(backend, x, DBL_MIN), x));
    }
  }

  TEST_CASE("NaN and Inf stay in their rows") {
    for (const int64_t width : {8, 13, 1001, 40000}) {
      const Array clean = Random(3).normals(kFloat16, {5, width});
      Array dirty = clean;
      dirty[2 * width - 1] = kNaN;
      dirty[3 * width] = kInfinity;
      for (const Backend& backend : backends()) {
        Array wanted = normalized(backend, clean);
        for (int64_t i = 0; i < width; ++i) wanted[width + i] = wanted[3 * width + i] = kNaN;
        CHECK(same_bits(normalized(backend, dirty), wanted));
      }
    }
  }

  TEST_CASE("a row of zeros gets an int8 scale of 1, and NaN shows in the scale") {
    const Array array{kFloat32, {2, 4}, {0, 0, 0, 0, 1, kNaN, 2, 3}};
    for (const Backend& backend : backends()) {
      const DeviceTensor x = input(backend, array);
      const DeviceTensor out = output(backend, kInt8, {2, 4});
      const DeviceTensor scales = output(backend, kFloat32, {2});
      REQUIRE(succeeds(
          run_norm(backend, {.struct_size = sizeof(serrate_norm_args), .x = x, .out = out, .out_scale = scales})));
      CHECK(same_bits(out.read(), filled(kInt8, {2, 4})));
      CHECK(same_bits(scales.read(), {kFloat32, {2}, {1, kNaN}}));
    }
  }
}

}  // namespace norm_tests
