#include "linear/products.hpp"
#include "serrate/memory.h"

using namespace linear_tests;

TEST_SUITE("linear/big") {
  TEST_CASE("more rows than one launch takes, and more than 2^31 outputs" * needs_gpu()) {
    constexpr int64_t kRows = (int64_t{1} << 22) + 3, kDepth = 16, kColumns = 520, kTail = 6;
    Random random(1);
    for (const int32_t dtype : {kInt8, kBFloat16}) {
      const Product tail = random_product(random, {kTail, kDepth, kColumns}, dtype, kBFloat16, SERRATE_ACTIVATION_SILU);
      for (const Backend& backend : gpu_backends()) {
        INFO(backend.name, " ", dtype);
        // The last rows of a tall product are those of a small one.
        const Placed small(backend, tail);
        std::vector<std::shared_ptr<char>> memory;
        const auto tall = [&](serrate_tensor tensor) {
          if (tensor.dtype == 0) return tensor;
          const int64_t row_bytes = tensor.strides[0] * dtype_bytes(tensor.dtype);
          char* data = memory.emplace_back(allocate(backend, kRows * row_bytes)).get();
          must(serrate_fill(backend.context, data, 0xFF, kRows * row_bytes, backend.stream));
          must(serrate_copy_on_device(backend.context, data + (kRows - kTail) * row_bytes,
                                      reinterpret_cast<void*>(tensor.address), kTail * row_bytes, backend.stream));
          tensor.address = reinterpret_cast<int64_t>(data);
          tensor.shape[0] = kRows;
          return tensor;
        };
        must(small.with_operation([&]<class Args>(auto query, auto operation, Args args) {
          if constexpr (requires { args.x; }) args.x = tall(args.x);
          if constexpr (requires { args.x_scale; }) args.x_scale = tall(args.x_scale);
          args.out = tall(args.out);
          return run(backend, query, operation, args);
        }));
        must(serrate_copy_on_device(backend.context, small.out.data(),
                                    memory.back().get() + (kRows - kTail) * kColumns * 2, kTail * kColumns * 2,
                                    backend.stream));
        CHECK(is_right(small.out.read(), reference(tail)));
      }
    }
  }
}
