// An empty tensor needs no memory, so its other axes can have any size. A loop over one of those would take hours.
#include "core/sample_call.hpp"
#include "serrate/serrate.h"

using namespace harness;

TEST_SUITE("robustness/empty") {
  TEST_CASE("calls with no elements return, however long their other axes") {
    for (const Backend& backend : backends()) {
      const DeviceTensor offsets = input(backend, filled(kInt32, {100000}, 0));
      const auto empty = [&](const Sizes& shape) {
        serrate_tensor tensor = shape_only(kFloat32, shape);
        tensor.device_type = serrate_tensor(offsets).device_type;
        return tensor;
      };
      const serrate_tensor wide = empty({0, 1 << 30});

      auto softmax = defaults<serrate_jagged_softmax_args>();
      softmax.values = softmax.out = wide;
      softmax.offsets = offsets;
      CHECK(succeeds(run(backend, serrate_jagged_softmax_workspace_size, serrate_jagged_softmax, softmax)));

      auto product = defaults<serrate_square_jagged_bmm_args>();
      product.blocks = empty({0});
      product.y = product.out = wide;
      product.offsets = offsets;
      CHECK(succeeds(run(backend, serrate_square_jagged_bmm_workspace_size, serrate_square_jagged_bmm, product)));

      auto select = defaults<serrate_jagged_select_backward_args>();
      select.grad_out = select.grad_values = wide;
      select.offsets = select.out_offsets = offsets;
      CHECK(succeeds(
          run(backend, serrate_jagged_select_backward_workspace_size, serrate_jagged_select_backward, select)));

      const DeviceTensor angles = input(backend, filled(kFloat32, {1, 1}, 0));
      auto rotary = defaults<serrate_rotary_args>();
      rotary.x = rotary.out = empty({int64_t{1} << 50, 0, 2});
      rotary.cos = rotary.sin = angles;
      rotary.offsets = offsets;
      CHECK(succeeds(run(backend, serrate_rotary_workspace_size, serrate_rotary, rotary)));

      // Leading axes that do not merge are taken one run of rows at a time.
      serrate_tensor sliced = empty({1 << 18, 1 << 18, 1 << 18, 0});
      sliced.strides[0] = sliced.strides[1] = sliced.strides[2] = 1;
      const DeviceTensor scale = input(backend, filled(kFloat32, {1}, 1));
      for (const serrate_tensor& floats : {empty({int64_t{1} << 50, 0}), sliced}) {
        serrate_tensor bytes = floats;
        bytes.dtype = SERRATE_DTYPE_INT8;
        auto quantize = defaults<serrate_quantize_args>();
        quantize.x = floats;
        quantize.out = bytes;
        quantize.scale = scale;
        quantize.fixed_scale = 1;
        CHECK(succeeds(run(backend, serrate_quantize_workspace_size, serrate_quantize, quantize)));

        auto dequantize = defaults<serrate_dequantize_args>();
        dequantize.x = bytes;
        dequantize.out = floats;
        dequantize.scale = scale;
        CHECK(succeeds(run(backend, serrate_dequantize_workspace_size, serrate_dequantize, dequantize)));

        auto linear = defaults<serrate_linear_args>();
        linear.x = linear.out = floats;
        linear.weight = empty({0, 0});
        CHECK(succeeds(run(backend, serrate_linear_workspace_size, serrate_linear, linear)));
      }
    }
  }
}
