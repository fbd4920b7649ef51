// Tensors of more than 2^31 elements. They take about 5 GB of the GPU's memory.
#include <algorithm>

#include "jagged/operations.hpp"
#include "serrate/memory.h"

namespace jagged {
namespace {

constexpr int64_t kBig = (int64_t{1} << 31) + (int64_t{1} << 28);

TEST_SUITE("jagged/big") {
  TEST_CASE("a padded output of more than 2^31 elements is written to its end" * needs_gpu()) {
    constexpr int64_t kSide = 1024;
    constexpr int64_t kEntryBytes = kSide * kSide * 2;
    Random random(1);
    const Batch batch = batch_of(Sizes(2049, 1));
    const Array values = random.normals(kFloat16, {batch.rows, kSide});
    const Sizes shape = {batch.count(), kSide, kSide};
    for (const Backend& backend : gpu_backends()) {
      CAPTURE(backend.name);
      const auto memory = allocate(backend, batch.count() * kEntryBytes);
      must(serrate_fill(backend.context, memory.get(), 0xFF, batch.count() * kEntryBytes, backend.stream));
      const DeviceTensor in = input(backend, values);
      const DeviceTensor offsets = input(backend, vector_of(kInt32, batch.offsets));
      const serrate_tensor padded = serrate_dense_tensor(memory.get(), kFloat16, 3, shape.data());
      const serrate_jagged_to_padded_args pad{
          .struct_size = sizeof pad, .values = in, .offsets = offsets, .out = padded, .padding_value = 3};
      REQUIRE(succeeds(run(backend, serrate_jagged_to_padded_workspace_size, serrate_jagged_to_padded, pad)));
      const DeviceTensor last = output(backend, kFloat16, {kSide, kSide});
      must(serrate_copy_on_device(backend.context, last.data(), memory.get() + 2048 * kEntryBytes, kEntryBytes,
                                  backend.stream));
      Array wanted = filled(kFloat16, {kSide, kSide}, 3);
      std::copy_n(values.values.end() - kSide, kSide, wanted.values.begin());
      CHECK(same_bits(last.read(), wanted));

      const DeviceTensor out = output(backend, kFloat16, values.shape);
      const serrate_padded_to_jagged_args pack{
          .struct_size = sizeof pack, .padded = padded, .offsets = offsets, .out = out};
      REQUIRE(succeeds(run(backend, serrate_padded_to_jagged_workspace_size, serrate_padded_to_jagged, pack)));
      CHECK(same_bits(out.read(), values));
    }
  }

  TEST_CASE("strides that reach past 2^31 elements" * needs_gpu()) {
    Random random(2);
    const Batch batch = batch_of({20, 0, 9, 11});
    for (const Backend& backend : gpu_backends()) {
      const auto memory = allocate(backend, 2 * kBig + (1 << 20));
      for (const Operation& operation : every_operation(random, kFloat16, batch, 16)) {
        const Expected expected(operation, batch);
        for (size_t target = 0; target <= operation.inputs.size(); ++target) {
          INFO("tensor ", target, " of ", operation.name, " on ", backend.name);
          Tensors tensors = place(backend, operation, batch);
          const DeviceTensor& dense = target < tensors.in.size() ? tensors.in[target] : tensors.out;
          const serrate_tensor& raw = dense.raw();
          if (raw.dtype != kFloat16 || raw.rank < 2) continue;
          const int64_t stride = kBig / (raw.shape[0] - 1) / 64 * 64;
          const auto copy_entries = [&](bool outward) {
            for (int64_t i = 0; i < raw.shape[0]; ++i) {
              char* const near = static_cast<char*>(dense.data()) + 2 * i * raw.strides[0];
              char* const far = memory.get() + 2 * i * stride;
              must(serrate_copy_on_device(backend.context, outward ? far : near, outward ? near : far,
                                          2 * raw.strides[0], backend.stream));
            }
          };
          tensors.adjust = [&](serrate_tensor tensor) {
            if (tensor.address != raw.address) return tensor;
            tensor.address = reinterpret_cast<intptr_t>(memory.get());
            tensor.strides[0] = stride;
            return tensor;
          };
          copy_entries(true);
          REQUIRE(succeeds(call(backend, operation, tensors)));
          copy_entries(false);
          CHECK(expected.matches(tensors.out.read()));
        }
      }
    }
  }
}

}  // namespace
}  // namespace jagged
