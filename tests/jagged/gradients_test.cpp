// Each documented gradient against finite differences of the library's own forward pass, in float64.
#include <numeric>

#include "jagged/operations.hpp"

namespace jagged {
namespace {

using Gradient = std::function<Operation(const Array& grad_out)>;

constexpr int64_t kWidth = 3;
constexpr int64_t kPositions = 4;

// The inputs that every case draws from. One segment is cut, and some rows are in none.
struct Fixture {
  Random random{1};
  Batch whole = batch_of({2, 0, 5, 1}, 1, 1);
  Batch batch = whole.cut_to(4);
  Array x = normals({batch.rows, kWidth});
  Array y = normals({batch.rows, kWidth});
  Array padded = normals({batch.count(), kPositions, kWidth});

  Array normals(const Sizes& shape) { return random.normals(kFloat64, shape); }

  // The loss is the sum of the output times random weights, which are then the output's gradient.
  void check_gradient(const Operation& forward, size_t input, const Batch& used, const Gradient& gradient) {
    constexpr double kStep = 1e-6;
    const Array weights = normals(forward.out_shape);
    for (const Backend& backend : backends()) {
      INFO("input ", input, " of ", forward.name, " on ", backend.name);
      const Tensors tensors = place(backend, forward, used);
      const auto loss = [&](int64_t element, double step) {
        Array moved = forward.inputs[input];
        moved[element] += step;
        tensors.in[input].write(moved);
        REQUIRE(succeeds(call(backend, forward, tensors)));
        const Array out = tensors.out.read();
        return std::inner_product(out.values.begin(), out.values.end(), weights.values.begin(), 0.0);
      };
      Array slopes = forward.inputs[input];
      for (int64_t i = 0; i < slopes.size(); ++i) slopes[i] = (loss(i, kStep) - loss(i, -kStep)) / (2 * kStep);
      CHECK(is_close(compute(backend, gradient(weights), used), slopes, 1e-7));
    }
  }
};

Array transposed(const Array& matrices) {
  const int64_t rows = matrices.shape[1];
  const int64_t columns = matrices.shape[2];
  Array result = filled(matrices.dtype, {matrices.shape[0], columns, rows});
  for (int64_t i = 0; i < matrices.size(); ++i) {
    result[i - i % (rows * columns) + i % columns * rows + i / columns % rows] = matrices[i];
  }
  return result;
}

TEST_SUITE("jagged/gradients") {
  TEST_CASE_FIXTURE(Fixture, "the products with a dense side") {
    const Array narrow = normals({batch.rows, 2});
    const Operation summed = jagged_jagged(x, narrow, batch);
    check_gradient(summed, 0, batch, [&](const Array& g) { return jagged_dense(narrow, transposed(g), {}, true); });
    check_gradient(summed, 1, batch, [&](const Array& g) { return jagged_dense(x, g); });
    const Array dense = normals({batch.count(), kWidth, 2});
    const Operation applied = jagged_dense(x, dense, normals({batch.count(), 2}));
    check_gradient(applied, 0, batch, [&](const Array& g) { return jagged_dense(g, transposed(dense), {}, true); });
    check_gradient(applied, 1, batch, [&](const Array& g) { return jagged_jagged(x, g, batch); });
    check_gradient(applied, 2, batch, [&](const Array& g) { return reduce(g, SERRATE_REDUCE_SUM, batch); });
  }

  TEST_CASE_FIXTURE(Fixture, "the products with a square-jagged side") {
    const Array blocks = normals({batch.block_starts().back() + 2});
    const Operation pairs = pairwise(x, y, blocks.size());
    check_gradient(pairs, 0, batch, [&](const Array& g) { return square_jagged(g, y, false); });
    check_gradient(pairs, 1, batch, [&](const Array& g) { return square_jagged(g, x, true); });
    for (const bool transpose : {false, true}) {
      const Operation forward = square_jagged(blocks, y, transpose);
      check_gradient(forward, 0, batch, [&](const Array& g) {
        return transpose ? pairwise(y, g, blocks.size()) : pairwise(g, y, blocks.size());
      });
      check_gradient(forward, 1, batch, [&](const Array& g) { return square_jagged(blocks, g, !transpose); });
    }
  }

  TEST_CASE_FIXTURE(Fixture, "softmax and the reductions") {
    const Array out = reference::softmax(x, batch, Precision::kPlain);
    check_gradient(softmax(x), 0, batch, [&](const Array& g) { return softmax_backward(g, out); });
    for (const int32_t reduction : {SERRATE_REDUCE_SUM, SERRATE_REDUCE_MEAN, SERRATE_REDUCE_MAX}) {
      check_gradient(reduce(x, reduction, batch), 0, batch,
                     [&](const Array& g) { return reduce_backward(g, x, reduction); });
    }
  }

  TEST_CASE_FIXTURE(Fixture, "padding and packing, with and without a mask") {
    for (const Array& mask : {Array{}, random.integers(kBool, {batch.count(), kPositions}, 0, 1)}) {
      check_gradient(to_padded(x, whole, kPositions, 7, mask), 0, whole,
                     [&](const Array& g) { return to_jagged(g, whole, mask); });
      check_gradient(to_jagged(padded, whole, mask), 0, whole,
                     [&](const Array& g) { return to_padded(g, whole, kPositions, 0, mask); });
    }
  }

  TEST_CASE_FIXTURE(Fixture, "add and multiply") {
    const Array no_positions = filled(kFloat64, {batch.count(), 0, kWidth});
    const Operation sum = elementwise(x, padded, SERRATE_ELEMENTWISE_ADD, x.shape);
    check_gradient(sum, 0, whole,
                   [&](const Array& g) { return elementwise(g, no_positions, SERRATE_ELEMENTWISE_ADD, x.shape); });
    check_gradient(sum, 1, whole, [&](const Array& g) { return to_padded(g, whole, kPositions); });
    const Operation product = elementwise(x, padded, SERRATE_ELEMENTWISE_MULTIPLY, x.shape);
    check_gradient(product, 0, whole,
                   [&](const Array& g) { return elementwise(g, padded, SERRATE_ELEMENTWISE_MULTIPLY, x.shape); });
    check_gradient(product, 1, whole,
                   [&](const Array& g) { return elementwise(g, x, SERRATE_ELEMENTWISE_MULTIPLY, padded.shape); });
  }

  TEST_CASE_FIXTURE(Fixture, "selection with repeats and slices") {
    const Array indices = vector_of(kInt32, {2, 0, 2, 1, 2});
    const Array starts = vector_of(kInt32, {0, 1, 3, 0, 5});
    check_gradient(select(x, indices, starts, batch, 9), 0, batch,
                   [&](const Array& g) { return select_backward(g, indices, starts, batch); });
  }
}

}  // namespace
}  // namespace jagged
