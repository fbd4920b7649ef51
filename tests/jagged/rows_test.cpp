// The operations that move rows: conversions, element-wise arithmetic and selection.
#include "jagged/operations.hpp"

namespace jagged {
namespace {

constexpr int32_t kCopiedTypes[] = {kFloat32, kFloat16, kBFloat16, kFloat64, kFloat8,
                                    kInt32,   kInt64,   kInt8,     kUInt8,   kBool};
const Placement kPlacements[] = {{}, {8, 8, kInt32}, {4, 2, kInt64}, {1, 1, kInt32}};

Array random_values(Random& random, int32_t dtype, const Sizes& shape) {
  return is_float(dtype) ? random.normals(dtype, shape) : random.integers(dtype, shape, 0, dtype == kBool ? 1 : 100);
}

void check_selection(Random& random, const Array& indices, const Batch& batch, int64_t width, bool has_starts) {
  Array starts;
  if (has_starts) starts = filled(kInt32, {indices ? indices.size() : batch.count()});
  for (int64_t j = 0; j < starts.size(); ++j) {
    starts[j] = static_cast<double>(random.integer(0, batch.length(indices ? static_cast<int64_t>(indices[j]) : j)));
  }
  const Array wanted_offsets = select_backward(filled(kFloat32, {0, 0}), indices, starts, batch).inputs.back();
  const int64_t capacity = static_cast<int64_t>(wanted_offsets.values.back()) + random.integer(0, 3);
  const int32_t dtype = random.pick({kFloat32, kFloat16, kBFloat16, kFloat64});
  const Operation forward = select(random.normals(dtype, {batch.rows, width}), indices, starts, batch, capacity);
  const Placement placement = kPlacements[random.integer(0, 3)];
  check(forward, batch, placement);
  check(select_backward(random.normals(dtype, {capacity, width}), indices, starts, batch), batch, placement);
  for (const Backend& backend : backends()) {
    CAPTURE(backend.name);
    for (const bool has_out : {true, false}) {
      Tensors tensors = place(backend, forward, batch);
      if (!has_out) tensors.out = {};
      REQUIRE(succeeds(call(backend, forward, tensors)));
      CHECK(same_bits(tensors.in.back().read(), wanted_offsets));
    }
  }
}

TEST_SUITE("jagged/rows") {
  TEST_CASE("padding and packing copy any type, and cut or fill") {
    Random random(1);
    const Batch batch = batch_of({0, 5, 70, 0, 1, 20, 21}, 2, 300);
    for (const int32_t dtype : kCopiedTypes) {
      for (const int64_t width : {1, 6, 16}) {
        const Placement placement = kPlacements[random.integer(0, 3)];
        check(to_padded(random_values(random, dtype, {batch.rows, width}), batch, 20, 1), batch, placement);
        check(to_jagged(random_values(random, dtype, {batch.count(), 20, width}), batch), batch, placement);
      }
    }
  }

  TEST_CASE("the padding value is rounded to the type") {
    const Batch batch = batch_of({1, 0});
    for (const int32_t dtype : {kFloat32, kFloat16, kBFloat16, kFloat64, kFloat8}) {
      for (const double padding : {-0.0, 0.003, 0.1, 1.0625, 1.0625 + 1e-12, -3.999999, 300.0, 470.0, 2049.0, 65519.9,
                                   65520.0, 3e-8, 1e-39, 1e300, -kInfinity, kNaN}) {
        check(to_padded(filled(dtype, {1, 2}, 1), batch, 2, padding), batch);
      }
    }
    check(to_padded(filled(kInt8, {1, 2}, 1), batch, 2, -128), batch);
    check(to_padded(filled(kInt64, {1, 2}, 1), batch, 2, -1), batch);
  }

  TEST_CASE("rows wider than a tile, many segments, and no positions") {
    Random random(2);
    const Batch few = batch_of({2, 0, 3});
    check(to_padded(random.normals(kFloat32, {5, 9000}), few, 3), few);
    check(to_jagged(random.normals(kFloat16, {3, 2, 2051}), few), few);
    check(to_padded(random.normals(kFloat32, {5, 4}), few, 0), few);
    check(to_jagged(filled(kFloat32, {3, 0, 4}), few), few);
    Sizes lengths = random.lengths(70000, 0, 3);
    std::fill_n(lengths.begin() + 100, 30000, 0);
    const Batch many = batch_of(lengths);
    check(to_padded(random.normals(kFloat32, {many.rows, 1}), many, 2), many);
    check(to_jagged(random.normals(kFloat32, {many.count(), 2, 1}), many), many);
  }

  TEST_CASE("a mask places rows at its kept positions") {
    Random random(3);
    for (const int64_t positions : {0, 1, 63, 64, 65, 1000}) {
      for (const int32_t mask_type : {kBool, kInt32, kInt64}) {
        // Lengths differ from the mask's counts, so rows are both cut and missing.
        const Batch batch = batch_of(random.lengths(9, 0, positions + 2), 1, 1);
        const Array mask = random.integers(mask_type, {9, positions}, 0, mask_type == kBool ? 1 : 3);
        const Placement placement = kPlacements[random.integer(0, 3)];
        check(to_padded(random.normals(kFloat16, {batch.rows, 8}), batch, positions, 2, mask), batch, placement);
        check(to_jagged(random.normals(kFloat16, {9, positions, 8}), batch, mask), batch, placement);
      }
    }
  }

  TEST_CASE("add and multiply take either form") {
    Random random(4);
    const Batch batch = batch_of({0, 5, 70, 0, 1, 20, 21}, 2, 3);
    for (const int32_t dtype : kAllFloatTypes) {
      for (const int64_t width : {3, 32}) {
        const Array x = random_rows(random, dtype, batch, width);
        for (const Array& y :
             {random.normals(dtype, {batch.count(), 20, width}), random_rows(random, dtype, batch, width)}) {
          for (const int32_t operation : {SERRATE_ELEMENTWISE_ADD, SERRATE_ELEMENTWISE_MULTIPLY}) {
            check(elementwise(x, y, operation, x.shape), batch, kPlacements[random.integer(0, 3)]);
            check(elementwise(x, y, operation, {batch.count(), 25, width}), batch);
          }
        }
      }
    }
  }

  TEST_CASE("a product is zero where an operand is missing, whatever the other holds") {
    const Batch batch = batch_of({1, 3});
    const Array x = filled(kFloat32, {4, 4}, kInfinity);
    const Array y = filled(kFloat32, {2, 2, 4}, kNaN);
    for (const Sizes& shape : {x.shape, y.shape}) check(elementwise(x, y, SERRATE_ELEMENTWISE_MULTIPLY, shape), batch);
  }

  TEST_CASE("add works in place") {
    Random random(5);
    const Batch batch = batch_of({9, 0, 400}, 2, 2);
    const Array x = random_rows(random, kFloat16, batch, 32);
    const Array y = random.normals(kFloat16, {3, 50, 32});
    for (const size_t target : {0, 1}) {
      const Operation operation = elementwise(x, y, SERRATE_ELEMENTWISE_ADD, target == 0 ? x.shape : y.shape);
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        Tensors tensors = place(backend, operation, batch);
        tensors.out = tensors.in[target];
        REQUIRE(succeeds(call(backend, operation, tensors)));
        CHECK(Expected(operation, batch).matches(tensors.out.read()));
      }
    }
  }

  TEST_CASE("selection repeats, slices, and adds up its gradient") {
    Random random(6);
    const Batch batch = batch_of({4, 0, 90, 1, 17, 0}, 2, 3);
    for (const int64_t width : {1, 7, 200}) {
      for (const int64_t max_length : {kNoLimit, int64_t{5}, int64_t{0}}) {
        check_selection(random, random.integers(kInt64, {11}, 0, 5), batch.cut_to(max_length), width, width != 7);
        check_selection(random, {}, batch.cut_to(max_length), width, width != 1);
      }
    }
    check_selection(random, filled(kInt32, {0}), batch, 4, true);
    check_selection(random, random.integers(kInt32, {20000}, 0, 499), batch_of(random.lengths(500, 0, 4)), 2, true);
  }
}

}  // namespace
}  // namespace jagged
