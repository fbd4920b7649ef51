// Sums and products with a row for each segment, or a value for each row.
#include "jagged/operations.hpp"

namespace jagged {
namespace {

constexpr int32_t kPerSegment = SERRATE_BROADCAST_PER_SEGMENT, kPerRow = SERRATE_BROADCAST_PER_ROW;

TEST_SUITE("jagged/broadcast") {
  TEST_CASE("every type, width and alignment") {
    Random random(1);
    for (const int32_t dtype : kAllFloatTypes) {
      // The last is wider than any tile or strip.
      for (const int64_t width : {1, 5, 64, 8200}) {
        const Batch batch = batch_of({3, 0, width < 8 ? 2100 : 9, 1}, 1, 2);
        const Array x = random_rows(random, dtype, batch, width);
        for (const int32_t operation : {SERRATE_ELEMENTWISE_ADD, SERRATE_ELEMENTWISE_MULTIPLY}) {
          const Placement placement =
              operation == SERRATE_ELEMENTWISE_ADD ? Placement{} : Placement{8, width % 7 == 1 ? 1 : 0};
          for (const Sizes& shape : {Sizes{batch.rows}, Sizes{batch.rows, 1}}) {
            check(elementwise(x, random.normals(dtype, shape), operation, x.shape, kPerRow), batch, placement);
          }
          const Array rows = random.normals(dtype, {batch.count(), width});
          check(elementwise(x, rows, operation, x.shape, kPerSegment), batch, placement);
        }
      }
    }
  }

  TEST_CASE("as many segments as rows: the option decides, x may be the output and y may not") {
    Random random(2);
    const Batch batch = batch_of({0, 3, 1, 0});
    const Array x = random.normals(kFloat32, {4, 8}), y = random.normals(kFloat32, {4, 8});
    const Operation operation = elementwise(x, y, SERRATE_ELEMENTWISE_ADD, x.shape, kPerSegment);
    for (const Backend& backend : backends()) {
      Tensors tensors = place(backend, operation, batch);
      tensors.out = tensors.in[1];
      CHECK(fails_with(call(backend, operation, tensors), SERRATE_ERROR_INVALID_ARGUMENT, "out overlaps y"));
      tensors.out = tensors.in[0];
      REQUIRE(succeeds(call(backend, operation, tensors)));
      CHECK(Expected(operation, batch).matches(tensors.out.read()));
    }
  }

  TEST_CASE("other shapes are refused") {
    const Batch batch = batch_of({2, 3});
    const Array x = filled(kFloat32, {5, 4});
    const auto with = [&](const Sizes& y, int32_t broadcast, const Sizes& out = {5, 4}) {
      return elementwise(x, filled(kFloat32, y), SERRATE_ELEMENTWISE_ADD, out, broadcast);
    };
    const std::pair<Operation, const char*> cases[] = {{with({5, 4}, kPerSegment), "one for each segment"},
                                                       {with({5, 4}, kPerRow), "[rows, 1]"},
                                                       {with({2}, kPerRow), "[rows]"},
                                                       {with({5}, kPerRow, {2, 3, 4}), "out is padded"},
                                                       {with({5}, 3), "broadcast is 3"}};
    for (const auto& bad : cases) {
      for (const Backend& backend : backends()) {
        CHECK(fails_with(call(backend, bad.first, place(backend, bad.first, batch)), SERRATE_ERROR_INVALID_ARGUMENT,
                         bad.second));
      }
    }
  }
}

}  // namespace
}  // namespace jagged
