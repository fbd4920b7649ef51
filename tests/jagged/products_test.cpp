#include "jagged/operations.hpp"

namespace jagged {
namespace {

// Around every tile's and step's edge.
const Sizes kEdgeLengths = {0, 1, 15, 16, 17, 0, 0, 63, 64, 65, 127, 128, 129, 300, 0};

void check_products(Random& random, int32_t dtype, const Batch& batch, int64_t m, int64_t n, Placement placement = {}) {
  const Array x = random_rows(random, dtype, batch, m);
  const Array dense = random.normals(dtype, {batch.count(), m, n});
  const Array bias = random.normals(dtype, random.chance(0.5) ? Sizes{n} : Sizes{batch.count(), n});
  const bool bias_first = random.chance(0.5);
  check(jagged_jagged(x, random_rows(random, dtype, batch, n), batch, random.chance(0.3)), batch, placement);
  check(jagged_dense(x, dense, bias_first ? bias : Array{}, false), batch, placement);
  check(jagged_dense(x, dense, bias_first ? Array{} : bias, true), batch, placement);
}

void check_squares(Random& random, int32_t dtype, const Batch& batch, int64_t width, Placement placement = {}) {
  const Sizes starts = batch.block_starts();
  Array blocks = filled(dtype, {starts.back() + random.integer(0, 50)}, kNaN);
  for (int64_t b = 0; b < batch.count(); ++b) {
    for (int64_t i = 0; i < batch.used(b) * batch.length(b); ++i) {
      if (i % batch.length(b) < batch.used(b)) blocks[starts.data()[b] + i] = round_to(dtype, random.normal());
    }
  }
  const Array y = random_rows(random, dtype, batch, width);
  check(pairwise(random_rows(random, dtype, batch, width), y, blocks.size()), batch, placement);
  for (const bool transpose : {false, true}) check(square_jagged(blocks, y, transpose), batch, placement);
}

TEST_SUITE("jagged/products") {
  TEST_CASE("each tile shape matches the reference") {
    Random random(1);
    const Sizes widths[] = {{64, 64}, {256, 32}, {128, 128}, {32, 256}, {200, 328}, {8, 8}, {100, 36}, {33, 7}, {1, 5}};
    for (const Sizes& width : widths) {
      for (const int32_t dtype : kAllFloatTypes) {
        if (dtype == kFloat64 && width[0] * width[1] > 4096) continue;
        check_products(random, dtype, batch_of(kEdgeLengths, 3, 70), width[0], width[1]);
      }
    }
  }

  TEST_CASE("many short segments match the reference") {
    Random random(2);
    check_products(random, kBFloat16, batch_of(random.lengths(3000, 0, 9)), 24, 16);
    check_products(random, kFloat16, batch_of(random.lengths(3000, 0, 40)), 12, 20);
    check_squares(random, kBFloat16, batch_of(random.lengths(2000, 0, 9)), 16);
  }

  TEST_CASE("max_length cuts each segment") {
    Random random(3);
    for (const int64_t max_length : {0, 1, 64, 100}) {
      const Batch batch = batch_of(kEdgeLengths, 1, 2).cut_to(max_length);
      check_products(random, kBFloat16, batch, 72, 136);
      check_products(random, kFloat32, batch, 20, 9);
      check_squares(random, kFloat16, batch, 40);
    }
  }

  TEST_CASE("giant segments are split and their parts added") {
    Random random(4);
    const Batch batch = batch_of({5, 0, 20000, 3, 700, 1500, 0, 40, 9000}, 2, 9);
    check_products(random, kBFloat16, batch, 64, 64);
    check_products(random, kFloat16, batch.cut_to(5000), 72, 136);
    check_products(random, kFloat32, batch, 10, 7);
    check_products(random, kFloat64, batch.cut_to(1000), 6, 3);
  }

  TEST_CASE("wide matrices match the reference") {
    Random random(5);
    check_products(random, kBFloat16, batch_of({130, 0, 600, 40}, 0, 1), 520, 776);
    // Even counts of tiles, which pair up on Hopper, with a segment that is split.
    check_products(random, kFloat16, batch_of({3, 0, 1400, 70}).cut_to(1300), 200, 264);
  }

  TEST_CASE("matrices of more tiles than processors match the reference" * needs_gpu()) {
    Random random(6);
    check_products(random, kBFloat16, batch_of({70, 0, 140}), 2184, 1800);
  }

  TEST_CASE("the square-jagged products match the reference") {
    Random random(7);
    for (const int32_t dtype : kAllFloatTypes) {
      for (const int64_t width : {64, 37}) check_squares(random, dtype, batch_of(kEdgeLengths, 3, 5), width);
    }
    check_squares(random, kBFloat16, batch_of({8, 24, 1000, 2, 50}), 136);
  }

  TEST_CASE("a sum over no columns gives the bias") {
    Random random(8);
    check_products(random, kFloat16, batch_of({3, 0, 4}), 0, 8);
    check_products(random, kFloat16, batch_of({3, 0, 4}), 8, 0);
    check_squares(random, kFloat32, batch_of({3, 0, 4}), 0);
  }

  TEST_CASE("one matrix may serve every segment") {
    Random random(9);
    const Batch batch = batch_of({30, 0, 200});
    const Array x = random_rows(random, kBFloat16, batch, 64);
    const Array matrix = random.normals(kBFloat16, {1, 64, 40});
    const Expected expected(jagged_dense(x, matrix), batch_of({230}));
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      Tensors tensors = place(backend, jagged_dense(x, matrix), batch);
      tensors.adjust = [&](serrate_tensor tensor) {
        if (tensor.rank != 3) return tensor;
        tensor.shape[0] = batch.count();
        tensor.strides[0] = 0;
        return tensor;
      };
      REQUIRE(succeeds(call(backend, jagged_dense(x, matrix), tensors)));
      CHECK(expected.matches(tensors.out.read()));
    }
  }

  TEST_CASE("random shapes, strides and alignments match the reference") {
    Random random(static_cast<uint64_t>(setting("SERRATE_TEST_SEED", 10)));
    for (int64_t trial = 0; trial < setting("SERRATE_TEST_CASES", 40); ++trial) {
      const int64_t unit = random.pick({1, 2, 4, 8, 8});
      Batch batch = batch_of(random.lengths(random.integer(4, 12), 0, random.pick({20, 150, 400})),
                             random.integer(0, 3), random.integer(0, 3));
      if (random.chance(0.3)) batch.max_length = random.integer(1, 100);
      const int32_t dtype = random.pick({kFloat16, kBFloat16, kBFloat16, kFloat32});
      const Placement placement{unit * random.integer(0, 2), unit * random.integer(0, 2),
                                random.pick({kInt32, kInt64})};
      const int64_t m = unit * random.integer(3, 20);
      const int64_t n = unit * random.integer(3, 20);
      check_products(random, dtype, batch, m, n, placement);
      if (trial % 4 == 0) check_squares(random, dtype, batch, n, placement);
    }
  }
}

}  // namespace
}  // namespace jagged
