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
    }
  }
}
