#include "linear/products.hpp"

using namespace linear_tests;

TEST_SUITE("linear/quantize") {
  TEST_CASE("each type and width gives the same bits as the rule") {
    Random random(1);
    for (const int32_t dtype : kFloatTypes) {
      for (const int64_t width : {0, 1, 8, 13, 64, 129, 768, 1537, 5000}) {
        const Array x = random.normals(dtype, {37, width}, 3);
        for (const int32_t out_dtype : {kInt8, kFloat8}) {
          check_quantize(x, {}, {}, out_dtype);
          check_quantize(x, {}, {strides_for(x.shape, 3), 1}, out_dtype);
        }
      }
    }
    check_quantize(random.normals(kFloat16, {70000, 3}));
    check_quantize(random.normals(kFloat32, {2, 3, 5}), {}, {{40, 8, 1}});
    check_quantize(random.normals(kFloat32, {5}));
    check_quantize(random.normals(kFloat32, {0, 5}));
  }

  TEST_CASE("ties go to even, and a fixed scale clamps") {
    const Array x{kFloat32, {1, 10}, {0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, -200, kInfinity, kNaN}};
    CHECK(quantized(x, filled(kFloat32, {}, 1)).values.values ==
          std::vector<double>{0, 2, 2, 0, -2, 126, 127, -127, 127, 0});
    check_quantize(x, filled(kFloat32, {}, 1));
    Random random(2);
    check_quantize(random.normals(kBFloat16, {9, 300}), random.uniforms(kFloat32, {9}, 0.005, 0.05));
  }

  TEST_CASE("a fixed scale clamps in FP8, which keeps NaN and has subnormal values") {
    const Array x{kFloat32, {1, 8}, {17, 19, 0x1p-10, 0x3p-10, 500, -kInfinity, -1, kNaN}};
    const Array one = filled(kFloat32, {}, 1);
    CHECK(same_bits(quantized(x, one, kFloat8).values, {kFloat8, {1, 8}, {16, 20, 0, 0x1p-8, 448, -448, -1, kNaN}}));
    check_quantize(x, one, {}, kFloat8);
    Random random(4);
    check_quantize(random.normals(kBFloat16, {9, 300}), random.uniforms(kFloat32, {9}, 0.002, 20), {}, kFloat8);
  }

  TEST_CASE("zero, tiny, huge and non-finite rows") {
    const double huge = largest_finite(kFloat32);
    const Array x{kFloat32, {5, 3}, {0, -0.0, 0, 0x1p-149, 0, -0x1p-125, huge, -huge, 1, 1, kNaN, 2, 1, -kInfinity, 2}};
    CHECK(quantized(x).scale[0] == 1);
    CHECK(quantized(x).scale[1] == 0x1p-126);
    check_quantize(x);
    check_quantize(x, {}, {}, kFloat8);
  }

  TEST_CASE("dequantising int8, FP8 and int32 gives the same bits as the rule") {
    Random random(3);
    for (const int32_t dtype : kFloatTypes) {
      for (const Sizes& shape :
           {Sizes{1, 1}, Sizes{7, 13}, Sizes{40, 256}, Sizes{3, 2500}, Sizes{0, 4}, Sizes{90000, 2}}) {
        const Array scale = random.uniforms(kFloat32, {shape[0]}, 0.001, 0.1);
        check_dequantize(random.integers(kInt8, shape, -128, 127), scale, {}, dtype, {});
        check_dequantize(random.normals(kFloat8, shape, 100), scale, {}, dtype, {});
        check_dequantize(random.integers(kInt32, shape, -(1 << 26), 1 << 26), filled(kFloat32, {}, 0x1p-8),
                         random.uniforms(kFloat32, {shape[1]}, 0.001, 0.1), dtype, {strides_for(shape, 1), 1});
      }
    }
  }
}
