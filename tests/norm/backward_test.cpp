#include "norm/case.hpp"

namespace norm_tests {

TEST_SUITE("norm/backward") {
  TEST_CASE("every width is right in every type") {
    for (const int32_t dtype : kNormTypes) {
      for (const int64_t width : {3, 8, 24, 33, 64, 136, 512, 768, 1001, 4096, 4104, 8192, 8200, 20001}) {
        check_backward({.dtype = dtype, .shape = {3 + 9000 / width, width}});
      }
    }
  }

  TEST_CASE("each option is right alone, in every layout") {
    for (const int64_t width : {64, 1001, 8208}) {
      for (const Placement placement : kPlacements) {
        for (bool Case::*option : {&Case::scale, &Case::bias, &Case::wide_parameters, &Case::residual, &Case::x_bias,
                                   &Case::sum, &Case::in_place}) {
          Case test{.dtype = kFloat16, .shape = {2, 2 + 900 / width, width}, .placement = placement};
          test.*option = !(test.*option);
          check_backward(test);
        }
      }
    }
  }

  TEST_CASE("there may be many more rows than a GPU works on at once") {
    for (const Sizes& shape : {Sizes{140001, 8}, Sizes{7001, 37}, Sizes{2200, 528}, Sizes{200, 8208}}) {
      check_backward({.dtype = kBFloat16, .shape = shape, .wide_parameters = true});
    }
    check_backward({.shape = {5000, 128}, .residual = true, .x_bias = true, .sum = true, .dropout_rate = 0.1});
  }

  TEST_CASE("RMSNorm, several axes and a large mean") {
    check_backward({.shape = {50, 300}, .kind = SERRATE_NORM_RMS});
    check_backward({.shape = {3, 9000}, .kind = SERRATE_NORM_RMS});
    check_backward({.shape = {30, 6, 7}, .norm_rank = 2});
    check_backward({.shape = {50, 300}, .mean = 1e5});
  }

  TEST_CASE("with no rows the parameters' gradients are zero") { check_backward({.shape = {0, 40}, .x_bias = true}); }

  TEST_CASE("the parameters' gradients have the same bits on every run") {
    Random random(5);
    const Array array = random.normals(kFloat32, {3000, 200});
    for (const Backend& backend : backends()) {
      const DeviceTensor x = input(backend, array);
      const DeviceTensor ones = input(backend, filled(kFloat32, {3000}, 1));
      const DeviceTensor grad_x = output(backend, kFloat32, array.shape);
      const DeviceTensor grad_scale = output(backend, kFloat32, {200});
      const serrate_norm_backward_args args{.struct_size = sizeof args,
                                            .grad_out = x,
                                            .x = x,
                                            .mean = ones,
                                            .variance = ones,
                                            .grad_x = grad_x,
                                            .grad_scale = grad_scale};
      must(run_backward(backend, args));
      const Array first = grad_scale.read();
      for (int repeat = 0; repeat < 10; ++repeat) {
        must(run_backward(backend, args));
        CHECK(same_bits(grad_scale.read(), first));
      }
    }
  }
}

}  // namespace norm_tests
