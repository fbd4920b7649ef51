#include "jagged/operations.hpp"

namespace jagged {
namespace {

constexpr int32_t kReductions[] = {SERRATE_REDUCE_SUM, SERRATE_REDUCE_MEAN, SERRATE_REDUCE_MAX};

void check_columns(Random& random, const Array& values, const Batch& batch, Placement placement = {}) {
  const int64_t width = values.shape[1];
  const Array summary = random.normals(values.dtype, {batch.count(), width});
  check(softmax(values), batch, placement);
  check(softmax_backward(random_rows(random, values.dtype, batch, width),
                         reference::softmax(values, batch, Precision::kPlain)),
        batch, placement);
  for (const int32_t reduction : kReductions) {
    CAPTURE(reduction);
    check(reduce(values, reduction, batch), batch, placement);
    check(reduce_backward(summary, values, reduction), batch, placement);
  }
}

TEST_SUITE("jagged/columns") {
  TEST_CASE("softmax, reductions and their gradients match the reference") {
    Random random(1);
    const Batch batch = batch_of({0, 1, 2, 31, 0, 33, 128, 129, 260, 0}, 3, 40);
    for (const int32_t dtype : kAllFloatTypes) {
      for (const int64_t width : {1, 3, 8, 24, 100, 264})
        check_columns(random, random_rows(random, dtype, batch, width), batch);
    }
  }

  TEST_CASE("max_length, gaps and misalignment") {
    Random random(2);
    for (const int64_t max_length : {0, 1, 50}) {
      const Batch batch = batch_of({7, 0, 300, 50, 51}, 1, 1).cut_to(max_length);
      for (const Placement placement : {Placement{8, 8, kInt32}, Placement{3, 1, kInt64}}) {
        check_columns(random, random_rows(random, kBFloat16, batch, 40), batch, placement);
      }
    }
  }

  TEST_CASE("giant segments are split and their parts merged") {
    Random random(3);
    const Batch batch = batch_of({5, 0, 20000, 3, 700, 1500, 0, 40, 9000}, 2, 9);
    check_columns(random, random_rows(random, kFloat32, batch, 5), batch);
    check_columns(random, random_rows(random, kFloat16, batch, 16), batch);
    const Batch cut = batch_of({3000, 10, 900, 1}).cut_to(2000);
    check_columns(random, random_rows(random, kBFloat16, cut, 136), cut);
  }

  TEST_CASE("many short segments match the reference") {
    Random random(4);
    const Batch batch = batch_of(random.lengths(20000, 0, 4));
    check_columns(random, random_rows(random, kFloat32, batch, 4), batch);
  }

  TEST_CASE("large, infinite and NaN values, and ties") {
    Random random(5);
    const Batch batch = batch_of({4, 3000});
    for (const int32_t dtype : kAllFloatTypes) {
      Array values = random.integers(dtype, {batch.rows, 8}, -3, 3);
      for (int64_t row = 0; row < batch.rows; ++row) {
        values[row * 8] = -kInfinity;
        values[row * 8 + 1] = row % 2000 == 3 ? 1 : -kInfinity;
        values[row * 8 + 2] = round_to(dtype, values[row * 8 + 2] + 200);
        values[row * 8 + 3] = -largest_finite(dtype);
        if (row % 1000 == 2) values[row * 8 + 4] = kNaN;
        if (row % 2000 == 1) values[row * 8 + 5] = kInfinity;
      }
      check(softmax(values), batch);
      check(reduce(values, SERRATE_REDUCE_MAX, batch), batch);
      check(reduce_backward(random.normals(dtype, {2, 8}), values, SERRATE_REDUCE_MAX), batch);
    }
  }

  TEST_CASE("softmax and its gradient work in place") {
    Random random(6);
    const Batch batch = batch_of({9, 0, 4000, 100}, 2, 2);
    const Array x = random_rows(random, kFloat32, batch, 32);
    for (const Operation& operation : {softmax(x), softmax_backward(x, random_rows(random, kFloat32, batch, 32))}) {
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        Tensors tensors = place(backend, operation, batch);
        tensors.out = tensors.in[0];
        REQUIRE(succeeds(call(backend, operation, tensors)));
        CHECK(same_bits(tensors.out.read(), compute(backend, operation, batch)));
      }
    }
  }
}

}  // namespace
}  // namespace jagged
