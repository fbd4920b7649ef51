#include "ops/linear/tuning.hpp"

#include <cmath>

#include "core/require.hpp"
#include "cuda/gemm/tuning/tuner.hpp"
#include "ops/linear/linear.hpp"

namespace serrate {
namespace {

// All row counts from here up share one choice.
constexpr int64_t kMostRows = 65536;

serrate_tensor unplaced(int32_t dtype, std::initializer_list<int64_t> shape) {
  return serrate_dense_tensor(nullptr, dtype, static_cast<int32_t>(shape.size()), shape.begin());
}

serrate_tensor transposed(serrate_tensor matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

// Goes through the operation's own checks, so that the tuner and a real call see the same problem.
LinearProblem check_shape(const Context& context, const serrate_tune_args& args) {
  require(args.m > 0 && args.k > 0 && args.n > 0, "m, k and n are {}, {} and {}; each must be at least 1", args.m,
          args.k, args.n);
  require(args.dtype != SERRATE_DTYPE_NONE, "dtype is 0; it must be int8, float8_e4m3, float32, float16 or bfloat16");
  require(args.weight_layout == SERRATE_WEIGHTS_OUT_IN || args.weight_layout == SERRATE_WEIGHTS_IN_OUT,
          "weight_layout is {}, which is no SERRATE_WEIGHTS_ value", args.weight_layout);
  const bool is_int8 = args.dtype == SERRATE_DTYPE_INT8;
  const bool is_float8 = args.dtype == SERRATE_DTYPE_FLOAT8_E4M3;
  const int32_t usual = is_int8 ? SERRATE_DTYPE_INT32 : is_float8 ? SERRATE_DTYPE_BFLOAT16 : args.dtype;
  const int32_t out_dtype = args.out_dtype != 0 ? args.out_dtype : usual;
  const int64_t rows = lesser(args.m, kMostRows);
  const serrate_tensor x = unplaced(args.dtype, {rows, args.k});
  const serrate_tensor weight = args.weight_layout == SERRATE_WEIGHTS_OUT_IN
                                    ? unplaced(args.dtype, {args.n, args.k})
                                    : transposed(unplaced(args.dtype, {args.k, args.n}));
  const serrate_tensor bias = unplaced(args.bias_dtype, {args.n});
  const serrate_tensor out = unplaced(out_dtype, {rows, args.n});
  Operands operands(context);
  if (!is_int8 && !is_float8)
    return check_linear(operands, {0, x, weight, bias, out, args.activation, args.allow_tf32}).first;
  if (is_int8 && out_dtype == SERRATE_DTYPE_INT32) {
    require(args.bias_dtype == 0 && args.activation == 0,
            "an int8 product into int32 has no bias and no activation; for a quantised linear, set out_dtype to a "
            "float type");
    return check_matmul_int8(operands, {0, x, transposed(weight), out}).first;
  }
  return check_quantized_linear(operands, {0, x, unplaced(SERRATE_DTYPE_FLOAT32, {rows}), weight,
                                           unplaced(SERRATE_DTYPE_FLOAT32, {args.n}), bias, out, args.activation, 0})
      .first;
}

}  // namespace

serrate_tune_result tune(const Context& context, const serrate_tune_args& args) {
  require(std::isfinite(args.budget_seconds) && args.budget_seconds >= 0,
          "budget_seconds is {}; it must be finite and not negative", args.budget_seconds);
  [[maybe_unused]] const LinearProblem shape = check_shape(context, args);
  SERRATE_IF_CUDA (context)
    return cuda::tune_linear(context, shape, args.budget_seconds == 0 ? 1 : args.budget_seconds);
  fail(SERRATE_ERROR_UNSUPPORTED, "the context is on the CPU, which has nothing to tune");
}

}  // namespace serrate
