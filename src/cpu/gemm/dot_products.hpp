// Products that read both operands where they lie, along their rows, so one row of the left runs at the speed of
// memory.
#pragma once

#include "cpu/gemm/matrix.hpp"

namespace serrate::cpu {

// For so few rows of floats, packing the weights would cost more than using them.
inline constexpr int64_t kFewRows = 4;

// Sets sums[i * stride + j] to the dot product of x's row i and weight's row j. Both have the same type and contiguous
// rows, and x has 1 to kFewRows of them.
void multiply_few_rows(const Matrix& x, int64_t rows, const Matrix& weight, int64_t columns, int64_t depth, float* sums,
                       int64_t stride);

struct Int8Rows {
  const int8_t* data = nullptr;
  int64_t count = 0;
  int64_t stride = 0;
};

// Adds the dot product of left's row i and right's row j to sums[i * stride + j], modulo 2^32.
void add_int8_products(Int8Rows left, Int8Rows right, int64_t depth, uint32_t* sums, int64_t stride);

}  // namespace serrate::cpu
