// From a product's sums to its output, a run of neighbouring columns at a time. The types of the bias and the output
// are run-time values: a branch for each run costs little, and saves a kernel for each combination.
#pragma once

#include "core/math/float8.hpp"
#include "core/problems/linear.hpp"
#include "cuda/ptx/vector.cuh"

namespace serrate::cuda {

// Calls body(T{}) with the type of a product's operands, which is not float32.
template <class Body>
void with_operand_type(DType dtype, Body&& body) {
  if (dtype == DType::kInt8) return body(int8_t{});
  if (dtype == DType::kFloat8) return body(Float8{});
  if (dtype == DType::kFloat16) return body(Half{});
  body(BFloat16{});
}

// activations::gelu() with a quartic for log2(Q). Up to |x| = 4 it is within 0.14% of the result, 0.35 of bfloat16's
// spacing at most, and beyond that within 2e-7. The tensor cores wait for the epilogue, so its instructions count.
__device__ __forceinline__ float gelu_for_bfloat16(float x) {
  const float a = fminf(fabsf(x), 16.0F);
  const float log2_tail = (((0.00250098704F * a - 0.0364583297F) * a - 0.480341832F) * a - 1.14245831F) * a - 1.0F;
  return activations::relu(x) - a * activations::power_of_two(log2_tail);
}

// The same with a cubic, for a finite x. It is within 0.16% of |result| + 0.01.
__device__ __forceinline__ float gelu_for_float8(float x) {
  const float a = fabsf(x);
  const float log2_tail = ((-0.0230150900F * a - 0.501812780F) * a - 1.13277460F) * a - 1.0F;
  return activations::relu(x) - a * activations::power_of_two(log2_tail);
}

template <class T>
__device__ __forceinline__ float gelu_for(float x) {
  return kIsHalf<T> ? activations::gelu(x) : gelu_for_bfloat16(x);
}

template <class T, int kCount>
__device__ __forceinline__ void store_as(const float (&values)[kCount], void* data, int64_t index, int64_t count) {
  Vector<T, kCount> run;
#pragma unroll
  for (int i = 0; i < kCount; ++i) run.values[i] = static_cast<T>(values[i]);
  run.store(static_cast<T*>(data) + index, count);
}

template <int kCount>
__device__ __forceinline__ void store_values(const LinearProblem& problem, const float (&values)[kCount], int64_t index,
                                             int64_t count) {
  if (problem.out_dtype == DType::kBFloat16) return store_as<BFloat16>(values, problem.out.data, index, count);
  if (problem.out_dtype == DType::kFloat16) return store_as<Half>(values, problem.out.data, index, count);
  store_as<float>(values, problem.out.data, index, count);
}

__device__ __forceinline__ float scale_at(const StridedVector& scales, int64_t index) {
  return scales ? static_cast<const float*>(scales.data)[index * scales.stride] : 1.0F;
}

// Has no branches, so that several loads are in flight at once. A vector that is absent, or not of floats, reads as -0:
// adding that changes nothing, not even a zero's sign.
__device__ __forceinline__ float float_at(const StridedVector& vector, int64_t index) {
  const bool is_half = vector.dtype == DType::kFloat16;
  const bool is_short = is_half || vector.dtype == DType::kBFloat16;
  const float wide =
      vector.dtype == DType::kFloat32 ? static_cast<const float*>(vector.data)[index * vector.stride] : -0.0F;
  const uint32_t bits = is_short ? static_cast<const uint16_t*>(vector.data)[index * vector.stride] : 0;
  const float narrow = is_half ? unpack_pair<Half>(bits).x : unpack_pair<BFloat16>(bits).x;
  return is_short ? narrow : wide;
}

__device__ __forceinline__ float row_scale_of(const LinearProblem& problem, int64_t row) {
  return scale_at(problem.row_scale, lesser(row, problem.rows - 1));
}

// What kCount neighbouring columns are multiplied by, and what is added to them.
template <int kCount>
struct ColumnTerms {
  float scale[kCount];
  float bias[kCount];

  __device__ __forceinline__ void load(const LinearProblem& problem, int64_t first) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int64_t column = lesser(first + i, problem.columns - 1);
      scale[i] = scale_at(problem.column_scale, column);
      bias[i] = float_at(problem.bias, column);
    }
  }

  template <class Sum>
  __device__ __forceinline__ float apply(Sum sum, float row_scale, int i) const {
    return fmaf(static_cast<float>(sum) * row_scale, scale[i], bias[i]);
  }
};

// Finishes and stores the sums of one row from `column` on, as far as they lie within the output.
template <class Sum, int kCount>
__device__ __forceinline__ void finish_run(const LinearProblem& problem, const ColumnTerms<kCount>& terms,
                                           const Vector<Sum, kCount>& sums, int64_t row, int64_t column) {
  const int64_t index = row * problem.out.row_stride + column;
  const int64_t count = problem.columns - column;
  if constexpr (std::is_same_v<Sum, int32_t>) {
    if (problem.is_exact()) return sums.store(static_cast<int32_t*>(problem.out.data) + index, count);
  }
  const float row_scale = row_scale_of(problem, row);
  float values[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = terms.apply(sums.values[i], row_scale, i);
  activate(problem.activation, values);
  store_values(problem, values, index, count);
}

}  // namespace serrate::cuda
