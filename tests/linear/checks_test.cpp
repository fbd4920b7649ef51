#include "linear/products.hpp"

using namespace linear_tests;

namespace {

// Each refusal starts from arguments that are right, and changes one thing.
template <class Args>
struct Refusals {
  serrate_error* (*query)(serrate_context*, const Args*, int64_t*);
  Args right;

  template <class Field, class Value>
  Verdict with(Field Args::*field, const Value& value, const char* part,
               int32_t code = SERRATE_ERROR_INVALID_ARGUMENT) const {
    Args args = right;
    int64_t bytes = 0;
    must(query(backends()[0].context, &args, &bytes));
    args.*field = value;
    return fails_with(query(backends()[0].context, &args, &bytes), code, part);
  }
};

}  // namespace

TEST_SUITE("linear/checks") {
  TEST_CASE("linear") {
    using Args = serrate_linear_args;
    const Refusals<Args> refuses{serrate_linear_workspace_size,
                                 {sizeof(Args),
                                  shape_only(kFloat16, {2, 8}),
                                  shape_only(kFloat16, {4, 8}),
                                  {},
                                  shape_only(kFloat16, {2, 4}),
                                  0,
                                  0}};
    CHECK(refuses.with(&Args::x, serrate_tensor{}, "x is absent"));
    CHECK(refuses.with(&Args::x, shape_only(kFloat16, {}), "x has shape []"));
    CHECK(refuses.with(&Args::x, shape_only(kFloat64, {2, 8}), "x is float64"));
    CHECK(refuses.with(&Args::weight, shape_only(kBFloat16, {4, 8}), "weight is bfloat16; it must be float16"));
    CHECK(refuses.with(&Args::weight, shape_only(kFloat16, {8, 4}), "weight has shape [8, 4], read as [out, in]"));
    CHECK(refuses.with(&Args::bias, shape_only(kFloat16, {8}), "bias has shape [8]"));
    CHECK(refuses.with(&Args::bias, shape_only(kBFloat16, {4}), "bias is bfloat16"));
    CHECK(refuses.with(&Args::out, shape_only(kFloat16, {3, 4}), "out has shape [3, 4]"));
    CHECK(refuses.with(&Args::out, transposed(shape_only(kFloat16, {4, 2})), "out has stride 2",
                       SERRATE_ERROR_UNSUPPORTED));
    CHECK(refuses.with(&Args::activation, 5, "activation is 5"));
  }

  TEST_CASE("matmul_int8") {
    using Args = serrate_matmul_int8_args;
    const Refusals<Args> refuses{
        serrate_matmul_int8_workspace_size,
        {sizeof(Args), shape_only(kInt8, {2, 8}), shape_only(kInt8, {8, 4}), shape_only(kInt32, {2, 4})}};
    CHECK(refuses.with(&Args::b, shape_only(kInt8, {4, 8}), "b has shape [4, 8], read as [k, n]"));
    CHECK(refuses.with(&Args::b, shape_only(kInt8, {8, 1 << 30}), "at most 2^29", SERRATE_ERROR_UNSUPPORTED));
    CHECK(refuses.with(&Args::a, shape_only(kInt32, {2, 8}), "a is int32"));
    CHECK(refuses.with(&Args::out, shape_only(kInt64, {2, 4}), "out is int64"));
  }

  TEST_CASE("quantized_linear") {
    using Args = serrate_quantized_linear_args;
    Refusals<Args> refuses{serrate_quantized_linear_workspace_size,
                           {sizeof(Args),
                            shape_only(kInt8, {2, 8}),
                            shape_only(kFloat32, {2}),
                            shape_only(kInt8, {4, 8}),
                            shape_only(kFloat32, {4}),
                            {},
                            shape_only(kFloat32, {2, 4}),
                            0,
                            0}};
    CHECK(refuses.with(&Args::x_scale, serrate_tensor{}, "x_scale is absent"));
    CHECK(refuses.with(&Args::x_scale, shape_only(kFloat32, {4}), "x_scale has shape [4]"));
    CHECK(refuses.with(&Args::weight_scale, shape_only(kFloat32, {2}), "weight_scale has shape [2]"));
    CHECK(refuses.with(&Args::weight_scale, shape_only(kFloat16, {4}), "weight_scale is float16"));
    CHECK(refuses.with(&Args::reserved, 1, "reserved is 1", SERRATE_ERROR_UNSUPPORTED));
    refuses.right.x = shape_only(kInt8, {2, 131072});
    refuses.right.weight = shape_only(kInt8, {4, 131072});
    int64_t bytes = 0;
    CHECK(fails_with(refuses.query(backends()[0].context, &refuses.right, &bytes), SERRATE_ERROR_UNSUPPORTED,
                     "could overflow int32"));
  }

  TEST_CASE("quantize and dequantize") {
    using Args = serrate_quantize_args;
    const serrate_tensor floats = shape_only(kFloat32, {2, 8}), bytes = shape_only(kInt8, {2, 8}),
                         scale = shape_only(kFloat32, {2});
    const Refusals<Args> refuses{serrate_quantize_workspace_size, {sizeof(Args), floats, bytes, scale, 0, 0}};
    CHECK(refuses.with(&Args::scale, shape_only(kFloat32, {1}), "scale has shape [1]"));
    CHECK(refuses.with(&Args::out, shape_only(kInt8, {2, 7}), "out has shape [2, 7]"));
    CHECK(
        refuses.with(&Args::x, transposed(shape_only(kFloat32, {8, 2})), "x has stride 2", SERRATE_ERROR_UNSUPPORTED));
    using Back = serrate_dequantize_args;
    const Refusals<Back> back{serrate_dequantize_workspace_size, {sizeof(Back), bytes, scale, {}, floats}};
    CHECK(back.with(&Back::x, floats, "x is float32"));
    CHECK(back.with(&Back::scale, serrate_tensor{}, "scale is absent"));
    CHECK(back.with(&Back::column_scale, scale, "column_scale has shape [2]"));
  }

  TEST_CASE("the output may not be an input") {
    const Backend& backend = backends()[0];
    const DeviceTensor x = input(backend, filled(kFloat32, {4, 4})), weight = input(backend, filled(kFloat32, {4, 4}));
    const serrate_linear_args args{sizeof args, x, weight, {}, x, 0, 0};
    CHECK(fails_with(run(backend, serrate_linear_workspace_size, serrate_linear, args), SERRATE_ERROR_INVALID_ARGUMENT,
                     "out overlaps x"));
  }
}
