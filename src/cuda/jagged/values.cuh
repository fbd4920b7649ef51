// How wide a vector the rows of jagged tensors can be read in.
#pragma once

#include <initializer_list>

#include "core/problems/jagged.hpp"
#include "cuda/ptx/vector.cuh"

namespace serrate::cuda {

// The widest access, up to 16 bytes, that suits every row of these tensors.
inline int common_alignment(DType dtype, int64_t width, std::initializer_list<Rows> tensors) {
  uint64_t bits = 16 | width * size_of(dtype);
  for (const Rows& rows : tensors) {
    bits |= reinterpret_cast<uintptr_t>(rows.data) | (rows.row_stride | rows.batch_stride) * size_of(dtype);
  }
  return static_cast<int>(bits & -bits);
}

}  // namespace serrate::cuda
