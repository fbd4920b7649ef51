// Inputs that have broken other libraries.
#include <algorithm>

#include "jagged/operations.hpp"
#include "serrate/memory.h"

namespace jagged {
namespace {

TEST_SUITE("jagged/hard_inputs") {
  TEST_CASE("rows that padding cuts get a gradient of zero") {
    const Batch batch = batch_of({2, 7, 3});
    Array wanted = filled(kFloat32, {12, 8}, 1);
    std::fill_n(wanted.values.begin() + int64_t{6} * 8, 3 * 8, 0);
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      CHECK(same_bits(compute(backend, to_jagged(filled(kFloat32, {3, 4, 8}, 1), batch), batch), wanted));
      const Operation sum_gradient = reduce_backward(filled(kFloat32, {3, 8}, 1), wanted, SERRATE_REDUCE_SUM);
      CHECK(same_bits(compute(backend, sum_gradient, batch.cut_to(4)), wanted));
    }
  }

  TEST_CASE("a softmax of 70,000 segments of width 520") {
    constexpr int64_t kWidth = 520;
    const Sizes offsets = offsets_of(Sizes(70000, 2));
    const Sizes shape = {offsets.back(), kWidth};
    std::vector<float> found(static_cast<size_t>(product(shape)));
    const int64_t bytes = product(shape) * 4;
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const auto memory = allocate(backend, bytes);
      must(serrate_fill(backend.context, memory.get(), 0, bytes, backend.stream));
      const serrate_tensor values = serrate_dense_tensor(memory.get(), kFloat32, 2, shape.data());
      const DeviceTensor on_device = input(backend, vector_of(kInt32, offsets));
      const serrate_jagged_softmax_args args{
          .struct_size = sizeof args, .values = values, .offsets = on_device, .out = values};
      REQUIRE(succeeds(run(backend, serrate_jagged_softmax_workspace_size, serrate_jagged_softmax, args)));
      must(serrate_copy_to_host(backend.context, found.data(), memory.get(), bytes, backend.stream));
      CHECK(std::count(found.begin(), found.end(), 0.5F) == product(shape));
    }
  }

  TEST_CASE("more than 65,535 segments in the products") {
    Random random(1);
    const Batch batch = batch_of(random.lengths(70000, 0, 2));
    const Array x = random_rows(random, kFloat16, batch, 8);
    check(jagged_jagged(x, x, batch), batch);
    check(jagged_dense(x, random.normals(kFloat16, {batch.count(), 8, 8})), batch);
    check(pairwise(x, x, batch.block_starts().back()), batch);
  }

  TEST_CASE("16-bit sums are made in float32") {
    const Batch batch = batch_of({4096});
    const Array ones = filled(kBFloat16, {4096, 8}, 1);
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      CHECK(same_bits(compute(backend, jagged_jagged(ones, ones, batch), batch), filled(kBFloat16, {1, 8, 8}, 4096)));
      CHECK(
          same_bits(compute(backend, reduce(ones, SERRATE_REDUCE_SUM, batch), batch), filled(kBFloat16, {1, 8}, 4096)));
    }
  }
}

}  // namespace
}  // namespace jagged
