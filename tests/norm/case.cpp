#include "norm/case.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace norm_tests {
namespace {

Sizes row_shape(const Case& test) { return {test.shape.end() - test.norm_rank, test.shape.end()}; }
int32_t parameter_type(const Case& test) { return test.wide_parameters ? statistics_type(test.dtype) : test.dtype; }

Layout parameter_layout(const Case& test, int index) {
  return {.misalignment = test.placement == Placement::kScattered ? index : 0};
}

Layout statistics_layout(const Case& test, const Array& like) {
  return {test.placement == Placement::kScattered && !like.shape.empty() ? strides_for(like.shape, 1) : Sizes{}};
}

// Results with few elements have errors that vary by luck, and some are small differences of large terms. They pass
// too if they are within a few roundings of `size`, the size of those terms.
Verdict is_right(const Array& found, const Array& exact, const Array& plain, double factor, double size) {
  const Verdict accurate = is_accurate(found, exact, plain, factor);
  const bool is_few = found.size() < 256;
  return !accurate && is_few &&
                 is_close(found, exact, 4 * spacing(statistics_type(found.dtype), size),
                          2 * spacing(statistics_type(found.dtype), 1))
             ? Verdict{}
             : accurate;
}

template <class Args>
void set_options(Args& args, const Case& test, const Inputs& inputs) {
  args.struct_size = sizeof args;
  args.dropout_rate = inputs.dropout_rate;
  args.dropout_seed = inputs.dropout_seed;
  args.dropout_offset = inputs.dropout_offset;
  args.kind = test.kind;
  args.norm_rank = test.norm_rank;
}

}  // namespace

std::string Case::text() const {
  return harness::text(
      "%s %s norm_rank=%d kind=%d scale=%d bias=%d wide=%d residual=%d x_bias=%d sum=%d int8=%d "
      "in_place=%d dropout=%g mean=%g placement=%d seed=%lu",
      dtype_name(dtype), list_text(shape).c_str(), norm_rank, kind, static_cast<int>(scale), static_cast<int>(bias),
      static_cast<int>(wide_parameters), static_cast<int>(residual), static_cast<int>(x_bias), static_cast<int>(sum),
      static_cast<int>(int8), static_cast<int>(in_place), dropout_rate, mean, static_cast<int>(placement), seed);
}

Layout Case::layout(int index) const {
  const auto leading = static_cast<int>(shape.size()) - norm_rank;
  const int64_t gap = placement == Placement::kGaps ? 16 : placement == Placement::kScattered ? index + 1 : 0;
  Sizes order(leading);
  std::iota(order.begin(), order.end(), 0);
  if (placement == Placement::kTransposed && leading > 1 && index != 1) std::swap(order[0], order[1]);
  Layout result{strides_for(shape), placement == Placement::kShifted     ? 1
                                    : placement == Placement::kScattered ? 3 * index
                                                                         : 0};
  int64_t stride = product(row_shape(*this)) + gap;
  for (int i = leading - 1; i >= 0; --i) {
    result.strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return result;
}

Case random_case(Random& random) {
  Case test{random.pick({kFloat32, kFloat16, kBFloat16, kFloat64})};
  const int64_t width = random.integer(4, random.pick<int64_t>({40, 300, 1100, 5000, 40000}));
  test.shape = {random.integer(1, 3), random.integer(1, 1 + 6000 / width),
                random.chance(0.5) ? (width + 15) / 16 * 16 : width};
  test.kind = random.pick<int32_t>({SERRATE_NORM_LAYER, SERRATE_NORM_RMS});
  for (bool* option : {&test.scale, &test.bias, &test.wide_parameters, &test.residual, &test.sum})
    *option = random.chance(0.5);
  for (bool* option : {&test.x_bias, &test.int8, &test.in_place}) *option = random.chance(0.2);
  test.dropout_rate = random.chance(0.2) ? 0.3 : 0;
  test.placement = kPlacements[random.integer(0, 4)];
  test.seed = random.bits();
  return test;
}

Inputs inputs_of(const Case& test) {
  Random random(test.seed);
  const auto parameter = [&](bool wanted) {
    return wanted ? random.normals(parameter_type(test), row_shape(test)) : Array{};
  };
  return {.x = random.normals(test.dtype, test.shape, 1, test.mean),
          .scale = parameter(test.scale),
          .bias = parameter(test.bias),
          .residual = test.residual ? random.normals(test.dtype, test.shape) : Array{},
          .x_bias = parameter(test.x_bias),
          .norm_rank = test.norm_rank,
          .is_rms = test.kind == SERRATE_NORM_RMS,
          .epsilon = test.kind == SERRATE_NORM_RMS ? 1e-6 : 1e-5,
          .dropout_rate = test.dropout_rate,
          .dropout_seed = static_cast<int64_t>(random.bits()),
          .dropout_offset = static_cast<int64_t>(random.bits())};
}

Outcome run_norm(const Backend& backend, const serrate_norm_args& args) {
  return run(backend, serrate_norm_workspace_size, serrate_norm, args);
}

Outcome run_backward(const Backend& backend, const serrate_norm_backward_args& args) {
  return run(backend, serrate_norm_backward_workspace_size, serrate_norm_backward, args);
}

Verdict is_quantized(const Array& out, const Array& scales, const Array& exact) {
  const int64_t width = exact.size() / std::max<int64_t>(scales.size(), 1);
  for (int64_t row = 0; row < scales.size(); ++row) {
    double largest = 0;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) largest = std::max(largest, std::abs(exact[i]));
    const double wanted = largest == 0 ? 1 : largest / 127;
    if (distance(scales[row], wanted) > 1e-5 * wanted)
      return {text("scale %ld is %g, not %g", row, scales[row], wanted)};
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      if (distance(out[i], exact[i] / wanted) > 0.501)
        return {text("element %ld is %g, not %g", i, out[i], exact[i] / wanted)};
    }
  }
  return {};
}

void check_forward(const Case& test) {
  INFO(test.text());
  const Inputs inputs = inputs_of(test);
  const Results exact = reference_norm(inputs, Precision::kExact);
  const Results plain = reference_norm(inputs, Precision::kPlain);
  const double size = 4 + std::abs(test.mean);
  for (const Backend& backend : backends()) {
    CAPTURE(backend.name);
    const auto per_row = [&](int32_t dtype) {
      return output(backend, dtype, exact.mean.shape, statistics_layout(test, exact.mean));
    };
    const DeviceTensor x = input(backend, inputs.x, test.layout(0));
    const DeviceTensor residual = input(backend, inputs.residual, test.layout(1));
    const DeviceTensor scale = input(backend, inputs.scale, parameter_layout(test, 1));
    const DeviceTensor bias = input(backend, inputs.bias, parameter_layout(test, 2));
    const DeviceTensor x_bias = input(backend, inputs.x_bias, parameter_layout(test, 3));
    const DeviceTensor out =
        test.in_place && !test.int8 ? x : output(backend, test.int8 ? kInt8 : test.dtype, test.shape, test.layout(2));
    const DeviceTensor sum =
        test.in_place && test.residual ? residual : output(backend, test.dtype, test.shape, test.layout(3));
    const DeviceTensor mean = per_row(plain.mean.dtype);
    const DeviceTensor variance = per_row(plain.mean.dtype);
    const DeviceTensor scales = test.int8 ? per_row(kFloat32) : DeviceTensor();
    serrate_norm_args args{.x = x,
                           .out = out,
                           .scale = scale,
                           .bias = bias,
                           .residual = residual,
                           .x_bias = x_bias,
                           .sum = test.sum ? sum : DeviceTensor(),
                           .mean = mean,
                           .variance = variance,
                           .out_scale = scales};
    set_options(args, test, inputs);
    REQUIRE(succeeds(run_norm(backend, args)));
    if (test.int8) {
      CHECK(is_quantized(out.read(), scales.read(), exact.out));
    } else {
      CHECK(is_right(out.read(), exact.out, plain.out, 2, 4));
    }
    if (test.sum) CHECK(is_right(sum.read(), exact.sum, plain.sum, 2, size));
    CHECK(is_right(mean.read(), exact.mean, plain.mean, 2, size / 4));
    CHECK(is_right(variance.read(), exact.variance, plain.variance, 2, 1));
  }
}

void check_backward(const Case& test) {
  INFO(test.text());
  Inputs inputs = inputs_of(test);
  Random random(~test.seed);
  inputs.grad_out = random.normals(test.dtype, test.shape);
  if (test.sum) inputs.grad_sum = random.normals(test.dtype, test.shape);
  const Results saved =
      reference_norm({.x = inputs.x, .norm_rank = inputs.norm_rank, .is_rms = inputs.is_rms}, Precision::kExact);
  const Gradients exact = reference_backward(inputs, parameter_type(test), Precision::kExact);
  const Gradients plain = reference_backward(inputs, parameter_type(test), Precision::kPlain);
  const double size = 4 * std::sqrt(static_cast<double>(saved.mean.size()));
  for (const Backend& backend : backends()) {
    CAPTURE(backend.name);
    const auto statistic = [&](const Array& array) {
      return input(backend, converted(array, statistics_type(test.dtype)), statistics_layout(test, array));
    };
    const auto gradient = [&](bool wanted, int index) {
      return wanted ? output(backend, parameter_type(test), row_shape(test), parameter_layout(test, index))
                    : DeviceTensor();
    };
    const DeviceTensor x = input(backend, inputs.x, test.layout(0));
    const DeviceTensor grad_out = input(backend, inputs.grad_out, test.layout(1));
    const DeviceTensor grad_sum = input(backend, inputs.grad_sum, test.layout(2));
    const DeviceTensor mean = inputs.is_rms ? DeviceTensor() : statistic(saved.mean);
    const DeviceTensor variance = statistic(saved.variance);
    const DeviceTensor scale = input(backend, inputs.scale, parameter_layout(test, 1));
    const DeviceTensor grad_x = test.in_place ? grad_out : output(backend, test.dtype, test.shape, test.layout(3));
    const DeviceTensor grad_residual =
        test.in_place && test.sum ? grad_sum : output(backend, test.dtype, test.shape, test.layout(4));
    const DeviceTensor grad_scale = gradient(test.scale, 2);
    const DeviceTensor grad_bias = gradient(test.bias, 3);
    const DeviceTensor grad_x_bias = gradient(test.x_bias, 4);
    serrate_norm_backward_args args{.grad_out = grad_out,
                                    .x = x,
                                    .mean = mean,
                                    .variance = variance,
                                    .scale = scale,
                                    .grad_sum = grad_sum,
                                    .grad_x = grad_x,
                                    .grad_residual = test.residual ? grad_residual : DeviceTensor(),
                                    .grad_scale = grad_scale,
                                    .grad_bias = grad_bias,
                                    .grad_x_bias = grad_x_bias};
    set_options(args, test, inputs);
    REQUIRE(succeeds(run_backward(backend, args)));
    CHECK(is_right(grad_x.read(), exact.x, plain.x, 3, 4));
    if (test.residual) CHECK(is_right(grad_residual.read(), exact.residual, plain.residual, 3, 4));
    if (test.scale) CHECK(is_right(grad_scale.read(), exact.scale, plain.scale, 3, size));
    if (test.bias) CHECK(is_right(grad_bias.read(), exact.bias, plain.bias, 3, size));
    if (test.x_bias) CHECK(is_right(grad_x_bias.read(), exact.x_bias, plain.x_bias, 3, size));
  }
}

}  // namespace norm_tests
