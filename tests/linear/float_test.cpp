#include <cmath>

#include "linear/products.hpp"
#include "support/graph.hpp"

using namespace linear_tests;

namespace {

constexpr int32_t kActivations[] = {SERRATE_ACTIVATION_NONE, SERRATE_ACTIVATION_RELU, SERRATE_ACTIVATION_SILU,
                                    SERRATE_ACTIVATION_GELU, SERRATE_ACTIVATION_GELU_TANH};

// Its sums are x itself.
Product identity_on(const Array& x, int32_t activation) {
  const int64_t width = x.shape.back();
  Product product{.x = x, .weight = filled(x.dtype, {width, width}), .out_dtype = x.dtype, .activation = activation};
  for (int64_t i = 0; i < width; ++i) product.weight[i * width + i] = 1;
  return product;
}

}  // namespace

TEST_SUITE("linear/float") {
  TEST_CASE("each type and activation, with few rows and with many") {
    Random random(1);
    for (const int32_t dtype : kFloatTypes) {
      for (const int32_t activation : kActivations) {
        for (const Shape shape : {Shape{3, 136, 40}, Shape{13, 72, 24}, Shape{150, 200, 264}}) {
          check_everywhere(random_product(random, shape, dtype, dtype, activation));
        }
      }
    }
  }

  TEST_CASE("the bias may be absent or float32, and the weight [in, out]") {
    Random random(2);
    for (const int32_t dtype : kFloatTypes) {
      for (const int32_t activation : {SERRATE_ACTIVATION_NONE, SERRATE_ACTIVATION_GELU}) {
        Product product = random_product(random, {70, 96, 80}, dtype, dtype, activation, kFloat32);
        for (int round = 0; round < 2; ++round, product.bias = {}) {
          check_everywhere(product);
          check_everywhere(product, {.weight = {strides_for(product.weight.shape, 0, {1, 0})}});
        }
      }
    }
  }

  TEST_CASE("random sizes, strides and addresses") {
    Random random(3);
    for (int round = 0; round < 90; ++round) {
      const int32_t dtype = kFloatTypes[round % 3];
      const int64_t unit = random.pick<int64_t>({1, 8});
      const int64_t m = random.pick<int64_t>({1, 2, 9, 33, 130});
      const Shape shape{m, unit * random.integer(1, 40), unit * random.integer(1, 20) + enough_columns(m)};
      const Product product = random_product(random, shape, dtype, dtype, kActivations[random.integer(0, 4)],
                                             random.chance(0.3) ? kFloat32 : dtype);
      check_everywhere(product, random_layouts(random, product));
    }
  }

  TEST_CASE("an operand whose lines end within a word of their stride is copied before cuBLASLt reads it") {
    Random random(12);
    for (const int32_t dtype : kFloatTypes) {
      const Product product = random_product(random, {9, 31, 65}, dtype, dtype);
      for (const Layouts& layouts : {Layouts{.x = {{1, 10}}}, Layouts{.x = {{32, 1}}}, Layouts{.weight = {{1, 72}}},
                                     Layouts{.x = {{40, 1}}, .weight = {{32, 1}}, .out = {{72, 1}}}}) {
        check_everywhere(product, layouts);
        for (const Backend& backend : gpu_backends())
          CHECK(Placed(backend, product, layouts).workspace_bytes() > Placed(backend, product).workspace_bytes());
      }
    }
  }

  TEST_CASE("the smallest sizes are exact on small integers") {
    Random random(11);
    for (int round = 0; round < 81; ++round) {
      const int32_t dtype = kFloatTypes[round % 3];
      const int64_t m = 1 + round / 3 % 3, k = 1 + round / 9 % 3, n = 1 + round / 27;
      const Product product{random.integers(dtype, {m, k}, -5, 5), random.integers(dtype, {n, k}, -5, 5), dtype,
                            random.integers(dtype, {n}, -5, 5)};
      const Layouts layouts = random_layouts(random, product);
      for (const Backend& backend : backends()) {
        INFO(backend.name, " ", round);
        CHECK(is_close(Placed(backend, product, layouts).result(), reference(product).exact, 0));
      }
    }
  }

  TEST_CASE("a long sum stays accurate") {
    Random random(4);
    for (const int32_t dtype : kFloatTypes) {
      check_everywhere(random_product(random, {3, 8195, 70}, dtype, dtype));
      check_everywhere(random_product(random, {5, 16384, 24}, dtype, dtype));
      check_everywhere(random_product(random, {66, 4096, 24}, dtype, dtype, SERRATE_ACTIVATION_SILU));
    }
  }

  TEST_CASE("each activation is its own function, to float32 accuracy") {
    Array x = filled(kFloat32, {300, 8});
    for (int64_t i = 0; i < x.size(); ++i) x[i] = static_cast<double>(i - 1200) / 128;
    for (const double far : {1e4, -1e4, 1e30, -1e30})
      x[static_cast<int64_t>(std::log10(std::abs(far))) + (far < 0)] = round_to(kFloat32, far);
    for (const int32_t activation : kActivations) {
      const Product product = identity_on(x, activation);
      for (const Backend& backend : backends()) {
        INFO(backend.name, " ", activation);
        // The two forms of GELU are up to 5e-4 apart.
        CHECK(is_close(Placed(backend, product).result(), reference(product).exact, 2e-7, 3e-7));
      }
    }
  }

  TEST_CASE("NaN stays in its row, through each activation") {
    Random random(5);
    for (const int32_t dtype : kFloatTypes) {
      for (const int32_t activation : kActivations) {
        for (const Shape shape : {Shape{4, 64, 32}, Shape{80, 64, 32}, Shape{700, 64, 32}, Shape{700, 34, 36},
                                  Shape{1, 33, 520}, Shape{90, 33, 35}}) {
          Product product = random_product(random, shape, dtype, dtype, activation);
          product.x[shape.m / 2 * shape.k + 5] = kNaN;
          check_everywhere(product);
        }
      }
    }
  }

  TEST_CASE("any size may be 0; with no depth the result is the activated bias") {
    Random random(6);
    for (const Shape shape : {Shape{0, 8, 8}, Shape{4, 8, 0}, Shape{4, 0, 9}, Shape{0, 0, 0}}) {
      check_everywhere(random_product(random, shape, kFloat16, kFloat16, SERRATE_ACTIVATION_RELU));
    }
  }

  TEST_CASE("leading axes with any strides are rows") {
    Random random(7);
    Product product = random_product(random, {24, 16, 8}, kFloat32, kFloat32);
    product.x.shape = {2, 3, 4, 16};
    check_everywhere(product);
    check_everywhere(product, {.x = {{400, 100, 20, 1}}});
    check_everywhere(product, {.x = {strides_for(product.x.shape, 0, {2, 0, 1, 3})}, .out = {{150, 40, 8, 1}}});
    Product vector = random_product(random, {1, 16, 8}, kFloat32, kFloat32);
    vector.x.shape = {16};
    check_everywhere(vector);
  }

  TEST_CASE("a stride of 0 repeats a row") {
    Random random(8);
    Product product = random_product(random, {5, 32, 16}, kBFloat16, kBFloat16);
    for (int64_t i = 32; i < product.x.size(); ++i) product.x[i] = product.x[i % 32];
    check_everywhere(product, {.x = {{0, 1}}});
  }

  TEST_CASE("TF32 is used only if allowed, and is then near") {
    Random random(9);
    const Product product = random_product(random, {128, 256, 128}, kFloat32, kFloat32);
    for (const Backend& backend : backends()) {
      Placed placed(backend, product);
      CHECK(is_right(placed.result(), reference(product)));
      placed.allow_tf32 = 1;
      CHECK(is_close(placed.result(), reference(product).exact, 5e-3));
    }
  }

  TEST_CASE("each product can be captured, and gives the same bits again" * needs_gpu()) {
    Random random(10);
    for (const Product& product : {random_product(random, {90, 128, 72}, kFloat32, kFloat32, SERRATE_ACTIVATION_GELU),
                                   random_product(random, {90, 128, 72}, kBFloat16, kBFloat16, SERRATE_ACTIVATION_GELU),
                                   random_product(random, {90, 101, 72}, kInt8, kInt32),
                                   random_product(random, {7, 128, 72}, kInt8, kFloat16)}) {
      for (const Backend& backend : gpu_backends()) {
        const Placed placed(backend, product);
        const int64_t bytes = placed.workspace_bytes();
        const std::shared_ptr<char> workspace = allocate(backend, bytes);
        const Graph graph(backend, [&] {
          must(placed.with_operation([&](auto, auto operation, const auto& args) {
            return operation(backend.context, &args, workspace.get(), bytes, backend.stream);
          }));
        });
        const Array direct = placed.result();
        placed.out.poison();
        must(graph.replay());
        CHECK(same_bits(placed.out.read(), direct));
      }
    }
  }
}
