// What attention's passes ask about a tensor's layout when they choose their kernels.
#pragma once

#include "core/problems/attention.hpp"

namespace serrate::cuda {

inline int64_t total_rows(const AttentionSide& side, int64_t batch) {
  return side.is_packed ? side.rows : side.rows * batch;
}

inline bool is_aligned(const void* data, int64_t combined_strides, DType dtype) {
  return (reinterpret_cast<uintptr_t>(data) | static_cast<uintptr_t>(combined_strides) * size_of(dtype)) % 16 == 0;
}

inline bool rows_are_aligned(const HeadRows& rows, int64_t dim, DType dtype) {
  return is_aligned(rows.data, rows.batch_stride | rows.row_stride | rows.head_stride | dim, dtype);
}

}  // namespace serrate::cuda
