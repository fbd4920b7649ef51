#include "norm/case.hpp"

namespace norm_tests {

TEST_SUITE("norm/hard_inputs") {
  TEST_CASE("rows from 65,536 on are right") {
    for (const int64_t rows : {65535, 65536, 65537}) check_forward({.shape = {rows, 32}});
  }

  TEST_CASE("the scale and the bias each work without the other") {
    const Inputs inputs{.x = Random(1).normals(kFloat32, {3, 8})};
    const Array unit = reference_norm(inputs, Precision::kExact).out;
    Array doubled = unit;
    Array shifted = unit;
    for (double& value : doubled.values) value *= 2;
    for (double& value : shifted.values) value += 5;
    for (const Backend& backend : backends()) {
      const DeviceTensor x = input(backend, inputs.x);
      const DeviceTensor twos = input(backend, filled(kFloat32, {8}, 2));
      const DeviceTensor fives = input(backend, filled(kFloat32, {8}, 5));
      const DeviceTensor out = output(backend, kFloat32, {3, 8});
      must(run_norm(backend, {.struct_size = sizeof(serrate_norm_args), .x = x, .out = out, .scale = twos}));
      CHECK(is_close(out.read(), doubled, 1e-6));
      must(run_norm(backend, {.struct_size = sizeof(serrate_norm_args), .x = x, .out = out, .bias = fives}));
      CHECK(is_close(out.read(), shifted, 1e-6));
    }
  }

  TEST_CASE("the last block of rows reaches the parameters' gradients") {
    const Inputs inputs{.x = Random(1).normals(kFloat32, {1031, 24})};
    const Results saved = reference_norm(inputs, Precision::kPlain);
    for (const Backend& backend : backends()) {
      const DeviceTensor x = input(backend, inputs.x);
      const DeviceTensor ones = input(backend, filled(kFloat32, {1031, 24}, 1));
      const DeviceTensor mean = input(backend, saved.mean);
      const DeviceTensor variance = input(backend, saved.variance);
      const DeviceTensor grad_x = output(backend, kFloat32, {1031, 24});
      const DeviceTensor grad_bias = output(backend, kFloat32, {24});
      must(run_backward(backend, {.struct_size = sizeof(serrate_norm_backward_args),
                                  .grad_out = ones,
                                  .x = x,
                                  .mean = mean,
                                  .variance = variance,
                                  .grad_x = grad_x,
                                  .grad_bias = grad_bias}));
      CHECK(same_bits(grad_bias.read(), filled(kFloat32, {24}, 1031)));
    }
  }

  TEST_CASE("a row of a million elements is right") {
    check_forward({.dtype = kBFloat16, .shape = {2, 1 << 20}, .residual = true});
    check_backward({.dtype = kBFloat16, .shape = {2, (1 << 20) + 3}});
  }
}

}  // namespace norm_tests
