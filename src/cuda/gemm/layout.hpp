// What the kernels need to know of how a product's tensors lie in memory.
#pragma once

#include "core/problems/linear.hpp"
#include "cuda/gemm/kernels.hpp"

namespace serrate::cuda {

// cuBLASLt's kernels count strides in 32 bits.
inline constexpr int64_t kMaxStride = INT32_MAX;

enum class Layout { kRows, kColumns, kScattered };

// Which axis of an operand of `rows` rows is contiguous, with no overlap along the other.
inline Layout layout_of(const InputMatrix& matrix, int64_t rows, int64_t depth) {
  if (matrix.column_stride == 1 && matrix.row_stride >= depth && matrix.row_stride <= kMaxStride) return Layout::kRows;
  if (matrix.row_stride == 1 && matrix.column_stride >= rows && matrix.column_stride <= kMaxStride)
    return Layout::kColumns;
  return Layout::kScattered;
}

// cuBLASLt picks its width of load by the stride alone, and reads the last word of a row or column whole.
inline bool ends_within_a_word(const LinearProblem& problem, const InputMatrix& matrix, int64_t rows) {
  const bool has_rows = matrix.column_stride == 1;
  const int64_t bits = kPacketBytes | (has_rows ? matrix.row_stride : matrix.column_stride) * size_of(problem.dtype);
  return (has_rows ? problem.depth : rows) * size_of(problem.dtype) % (bits & -bits) != 0;
}

// Whether this library's kernels can read the operand where it lies, its address aside.
inline bool is_in_packets(const LinearProblem& problem, const InputMatrix& matrix) {
  return layout_of(matrix, 0, problem.depth) == Layout::kRows &&
         (matrix.row_stride | problem.depth) * size_of(problem.dtype) % kPacketBytes == 0;
}

// Gives each axis of size 1 a stride that makes its tensor dense, if any does.
inline LinearProblem with_dense_strides(LinearProblem problem) {
  if (problem.depth == 1) problem.x.column_stride = problem.weight.column_stride = 1;
  const auto single_row_stride = [&](const InputMatrix& matrix) {
    return matrix.column_stride == 1 ? problem.depth : 1;
  };
  if (problem.rows == 1) problem.x.row_stride = single_row_stride(problem.x);
  if (problem.rows == 1) problem.out.row_stride = problem.columns;
  if (problem.columns == 1) problem.weight.row_stride = single_row_stride(problem.weight);
  return problem;
}

// The largest power of two, up to 16, that divides every address and stride in bytes.
inline int32_t alignment_of(const LinearProblem& problem) {
  const auto of = [](const void* data, int64_t stride, DType dtype) {
    return reinterpret_cast<uintptr_t>(data) | static_cast<uintptr_t>(stride * size_of(dtype));
  };
  const uintptr_t bits =
      kPacketBytes | of(problem.x.data, greater(problem.x.row_stride, problem.x.column_stride), problem.dtype) |
      of(problem.weight.data, greater(problem.weight.row_stride, problem.weight.column_stride), problem.dtype) |
      of(problem.out.data, problem.out.row_stride, problem.out_dtype) | of(problem.bias.data, 0, problem.bias.dtype);
  return static_cast<int32_t>(bits & -bits);
}

}  // namespace serrate::cuda
