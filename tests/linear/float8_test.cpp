#include "linear/forcer.hpp"

using namespace linear_tests;

TEST_SUITE("linear/float8") {
  TEST_CASE("sizes around each tile's edge, in both layouts of the weight") {
    Random random(1);
    for (const Shape shape : {Shape{1, 1, 512}, Shape{9, 1040, 100}, Shape{16, 48, 1080}, Shape{127, 129, 63},
                              Shape{129, 16, 257}, Shape{257, 272, 132}}) {
      const Product product = random_product(random, shape, kFloat8, kFloat32);
      check_everywhere(product);
      check_everywhere(product, {.weight = {strides_for(product.weight.shape, 0, {1, 0})}});
    }
  }

  TEST_CASE("random sizes, strides, addresses and epilogues") {
    Random random(2);
    for (int round = 0; round < 60; ++round) {
      const int64_t m = random.pick<int64_t>({1, 7, 12, 40, 140});
      const Shape shape{m, random.pick<int64_t>({1, 16}) * random.integer(1, 20),
                        random.pick<int64_t>({1, 8}) * random.integer(1, 35) + enough_columns(m)};
      const auto activation = static_cast<int32_t>(random.integer(0, 4));
      const Product product =
          random_product(random, shape, kFloat8, kFloatTypes[round % 3], activation, random.chance(0.5) ? kFloat32 : 0);
      check_everywhere(product, random_layouts(random, product));
    }
  }

  TEST_CASE("sums that fit in 14 bits are exact in every kernel" * needs_gpu()) {
    Random random(3);
    const Array one = filled(kFloat32, {}, 1);
    // Any 128 terms add up to less than 2^13.
    const Product product{random.integers(kFloat8, {100, 400}, -7, 7),
                          random.integers(kFloat8, {200, 400}, -7, 7),
                          kFloat32,
                          {},
                          one,
                          one};
    const Array exact = reference(product).exact;
    for (const Backend& backend : gpu_backends()) {
      Forcer forcer(backend, product);
      const Placed placed(forcer.backend, product);
      for (const std::string& choice : every_kernel()) {
        if (backend.name != "hopper" && choice.starts_with("kernel=wgmma")) continue;
        INFO(backend.name, " ", choice);
        forcer.force(choice);
        placed.out.poison();
        CHECK(is_close(placed.result(), exact, 0));
      }
    }
  }

  TEST_CASE("a NaN reaches only its own row or column") {
    Random random(4);
    for (const int64_t m : {12, 70}) {
      Product product = random_product(random, {m, 48, 104}, kFloat8, kBFloat16, SERRATE_ACTIVATION_RELU);
      product.x[7 * 48 + 5] = product.weight[3 * 48 + 47] = kNaN;
      check_everywhere(product);
    }
  }

  TEST_CASE("any size may be 0") {
    Random random(5);
    for (const Shape shape : {Shape{0, 16, 8}, Shape{4, 16, 0}, Shape{4, 0, 9}})
      check_everywhere(random_product(random, shape, kFloat8, kFloat16));
  }
}
