#include "linear/products.hpp"

using namespace linear_tests;

TEST_SUITE("linear/int8") {
  TEST_CASE("small M is exact") {
    Random random(1);
    for (const int64_t m : {1, 2, 8, 9, 15, 16, 17, 64, 65})
      check_everywhere(random_product(random, {m, 256, 256}, kInt8, kInt32));
  }

  TEST_CASE("sizes around each tile's edge, in both layouts of b") {
    Random random(2);
    for (const Shape shape : {Shape{1, 1, 1}, Shape{3, 1, 5}, Shape{5, 7, 1}, Shape{127, 129, 63}, Shape{129, 16, 257},
                              Shape{257, 1040, 132}, Shape{33, 4112, 70}, Shape{2, 9008, 17}}) {
      const Product product = random_product(random, shape, kInt8, kInt32);
      check_everywhere(product);
      check_everywhere(product, {.weight = {strides_for(product.weight.shape, 0, {1, 0})}});
    }
  }

  TEST_CASE("random sizes, strides and addresses, exact and quantised") {
    Random random(3);
    for (int round = 0; round < 120; ++round) {
      const int32_t out_dtype = round % 2 == 0 ? kInt32 : kFloatTypes[round / 2 % 3];
      const int64_t m = random.pick<int64_t>({1, 7, 12, 40, 140});
      const Shape shape{
          m, random.pick<int64_t>({1, 16}) * random.integer(1, 40),
          random.pick<int64_t>({1, 8}) * random.integer(1, 35) + (out_dtype == kInt32 ? 0 : enough_columns(m))};
      const auto activation = static_cast<int32_t>(out_dtype == kInt32 ? 0 : random.integer(0, 4));
      const Product product =
          random_product(random, shape, kInt8, out_dtype, activation, random.chance(0.5) ? kFloat32 : 0);
      check_everywhere(product, random_layouts(random, product));
    }
  }

  TEST_CASE("the largest sums are exact, and one beyond int32 is a fault") {
    for (const int64_t m : {1, 70}) {
      const Product fits{filled(kInt8, {m, 131071}, -128), filled(kInt8, {3, 131071}, -128), kInt32};
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        CHECK(same_bits(Placed(backend, fits).result(), filled(kInt32, {m, 3}, 131071.0 * 16384)));
      }
    }
    // The second sum wraps to 0, and the third is just below the least.
    for (const auto& [k, factor] : {std::pair<int64_t, int64_t>{131072, -128}, {262144, -128}, {132105, 127}}) {
      Product product{filled(kInt8, {2, k}, 1), filled(kInt8, {70, k}, 1), kInt32};
      std::fill_n(product.x.values.begin() + k, k, -128);
      std::fill_n(product.weight.values.begin() + 66 * k, k, factor);
      for (const Backend& backend : backends()) {
        CAPTURE(backend.name);
        const Outcome outcome = Placed(backend, product).with_operation([&](auto query, auto call, const auto& args) {
          return run(backend, query, call, args);
        });
        CHECK(fails_with(outcome, SERRATE_ERROR_FAULT,
                         text("matmul_int8: a sum in column 66 is %ld, which int32 cannot hold", -128 * factor * k)));
      }
    }
  }

  TEST_CASE("a long sum that fits is exact, even if a part of it does not") {
    Random random(8);
    for (const Shape shape : {Shape{3, 131088, 5}, Shape{18, 270001, 2}}) {
      const Product product = random_product(random, shape, kInt8, kInt32);
      check_everywhere(product, {.out = {strides_for(product.out_shape(), 3)}});
      check_everywhere(product, {.weight = {strides_for(product.weight.shape, 0, {1, 0})}});
    }
    constexpr int64_t kHalf = 270000;
    Product cancels{filled(kInt8, {1, 2 * kHalf}, -128), filled(kInt8, {1, 2 * kHalf}, -128), kInt32};
    std::fill_n(cancels.weight.values.begin(), kHalf, 127);
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      CHECK(same_bits(Placed(backend, cancels).result(), filled(kInt32, {1, 1}, 128 * kHalf)));
    }
  }

  TEST_CASE("any size may be 0") {
    Random random(4);
    for (const Shape shape : {Shape{0, 16, 8}, Shape{4, 16, 0}, Shape{4, 0, 9}}) {
      check_everywhere(random_product(random, shape, kInt8, kInt32));
      check_everywhere(random_product(random, shape, kInt8, kBFloat16));
    }
  }

  TEST_CASE("one scale may serve every row or column, and the bias may be absent") {
    Random random(5);
    for (const int64_t m : {4, 100}) {
      Product product = random_product(random, {m, 64, 48}, kInt8, kFloat32);
      product.x_scale = filled(kFloat32, {}, 0.25);
      product.weight_scale = filled(kFloat32, {1}, 0.125);
      product.bias = {};
      check_everywhere(product);
    }
  }

  TEST_CASE("each row keeps its scale when the leading axes have gaps") {
    Random random(6);
    Product product = random_product(random, {12, 32, 8}, kInt8, kFloat16);
    product.x.shape = {3, 4, 32};
    product.x_scale.shape = {3, 4};
    check_everywhere(product);
    check_everywhere(product, {.x = {{160, 32, 1}}});
  }

  TEST_CASE("a row of zeros, quantised, gives the bias") {
    Random random(7);
    Array x = random.normals(kFloat16, {3, 13});
    std::fill_n(x.values.begin() + 13, 13, 0);
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      const Product product = random_product(random, {3, 13, 5}, kInt8, kFloat16);
      const Placed placed(backend, product);
      const DeviceTensor floats = input(backend, x);
      const serrate_quantize_args args{sizeof args, floats, placed.x, placed.x_scale, 0, 0};
      must(run(backend, serrate_quantize_workspace_size, serrate_quantize, args));
      const Array out = placed.result();
      CHECK(rows_of(out, 1, 2).values == product.bias.values);
      CHECK(is_close(out, filled(kFloat16, {3, 5}), 100));
    }
  }

  TEST_CASE("uint8, which needs a zero point, is refused") {
    for (const Backend& backend : backends()) {
      const DeviceTensor a = input(backend, filled(kUInt8, {2, 17}, 130));
      const DeviceTensor b = input(backend, filled(kUInt8, {17, 3}, 125));
      const DeviceTensor out = output(backend, kInt32, {2, 3});
      CHECK(fails_with(run(backend, serrate_matmul_int8_workspace_size, serrate_matmul_int8,
                           serrate_matmul_int8_args{sizeof(serrate_matmul_int8_args), a, b, out}),
                       SERRATE_ERROR_UNSUPPORTED, "a is uint8, which implies a zero point"));
    }
  }
}
