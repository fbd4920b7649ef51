// Rows whose sum, differences or squares are beyond the statistics type, though their results are not.
#include <algorithm>
#include <cmath>

#include "norm/case.hpp"

namespace norm_tests {
namespace {

constexpr int64_t kRows = 9;

Array hard_rows(int32_t dtype, int64_t width) {
  const int range = dtype == kFloat64 ? 1024 : 128;
  const double huge = std::ldexp(double{0.9F}, range);  // Of few bits, so that the reference sums it exactly.
  Random random(width);
  Array x = filled(dtype, {kRows, width});
  for (int64_t i = 0; i < width; ++i) {
    const double column[kRows] = {random.normal(),
                                  std::ldexp(random.normal(), range / 2 + 30),
                                  huge * random.uniform(0.1, 1),
                                  huge,
                                  i % 4 == 3 ? -huge : huge,
                                  i % 4 < 2 ? huge : -huge,
                                  std::ldexp(double{1.2345F}, range / 2 - 4),
                                  i == width - 1 ? -huge : random.normal(),
                                  random.normal()};
    for (int64_t row = 0; row < kRows; ++row) x[row * width + i] = round_to(dtype, column[row]);
  }
  return x;
}

// Each row is within a few roundings of its own largest value, or of `least`.
Verdict rows_are_close(const Array& found, const Array& exact, double least = 0) {
  const int64_t width = exact.shape.back();
  for (int64_t first = 0; first < exact.size(); first += width) {
    double largest = least;
    for (int64_t i = first; i < first + width; ++i) largest = std::max(largest, std::abs(exact[i]));
    const double slack = spacing(found.dtype, largest) + 64 * spacing(statistics_type(found.dtype), largest);
    for (int64_t i = first; i < first + width; ++i) {
      if (distance(found[i], exact[i]) > slack)
        return {text("row %ld has %g in column %ld, not %g", i / width, found[i], i % width, exact[i])};
    }
  }
  return {};
}

void check_hard_rows(int32_t dtype, int64_t width, int32_t kind) {
  Random random(1);
  // A large grad_out keeps grad_x clear of underflow.
  const Inputs inputs{.x = hard_rows(dtype, width),
                      .scale = random.normals(dtype, {width}),
                      .grad_out = random.normals(dtype, {kRows, width}, 0x1p30),
                      .is_rms = kind == SERRATE_NORM_RMS,
                      .epsilon = kind == SERRATE_NORM_RMS ? 1e-6 : 1e-5};
  const Results results = reference_norm(inputs, Precision::kExact);
  const Gradients gradients = reference_backward(inputs, dtype, Precision::kExact);
  for (const Backend& backend : backends()) {
    INFO(backend.name, " ", std::string(dtype_name(dtype)), " width ", width, " kind ", kind);
    const DeviceTensor x = input(backend, inputs.x);
    const DeviceTensor scale = input(backend, inputs.scale);
    const DeviceTensor out = output(backend, dtype, inputs.x.shape);
    const DeviceTensor mean = inputs.is_rms ? DeviceTensor() : output(backend, statistics_type(dtype), {kRows});
    const DeviceTensor variance = output(backend, statistics_type(dtype), {kRows});
    serrate_norm_args forward{.struct_size = sizeof forward, .x = x, .out = out, .scale = scale};
    forward.mean = mean;
    forward.variance = variance;
    forward.kind = kind;
    must(run_norm(backend, forward));
    CHECK(rows_are_close(out.read(), results.out, 1));
    CHECK(variance.read()[1] == kInfinity);
    if (!inputs.is_rms) CHECK(mean.read()[3] == inputs.x[3 * width]);

    const DeviceTensor grad_out = input(backend, inputs.grad_out);
    const DeviceTensor grad_x = output(backend, dtype, inputs.x.shape);
    const DeviceTensor grad_scale = output(backend, dtype, {width});
    serrate_norm_backward_args backward{.struct_size = sizeof backward,
                                        .grad_out = grad_out,
                                        .x = x,
                                        .mean = mean,
                                        .variance = variance,
                                        .scale = scale,
                                        .grad_x = grad_x,
                                        .grad_scale = grad_scale};
    backward.kind = kind;
    must(run_backward(backend, backward));
    CHECK(rows_are_close(grad_x.read(), gradients.x));
    CHECK(rows_are_close(grad_scale.read(), gradients.scale));
  }
}

}  // namespace

TEST_SUITE("norm/overflow") {
  TEST_CASE("rows near the largest value, and large constant ones, are right in both passes") {
    for (const int32_t dtype : {kFloat32, kBFloat16, kFloat64}) {
      // On a GPU: part of a warp, edges, a block, a cluster, and passes.
      for (const int64_t width : {24, 1001, 4096, 16000, 300000}) {
        if (width > 16000 && gpu_backends().empty()) break;
        for (const int32_t kind : {SERRATE_NORM_LAYER, SERRATE_NORM_RMS}) check_hard_rows(dtype, width, kind);
      }
    }
  }
}

}  // namespace norm_tests
