// A float product with so few rows that packing the weights would cost more than using them.
#pragma once

#include "cpu/gemm/matrix.hpp"

namespace serrate::cpu {

inline constexpr int64_t kFewRows = 4;

// Sets sums[i * stride + j] to the dot product of x's row i and weight's row j. Both have the same type and contiguous
// rows, and x has 1 to kFewRows of them.
void multiply_few_rows(const Matrix& x, int64_t rows, const Matrix& weight, int64_t columns, int64_t depth, float* sums,
                       int64_t stride);

}  // namespace serrate::cpu
