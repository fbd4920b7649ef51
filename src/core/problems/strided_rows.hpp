// A tensor seen as rows that are numbered in row-major order, whatever the strides of the axes before them.
#pragma once

#include <cstdint>

#include "core/dtype.hpp"

namespace serrate {

struct StridedRows {
  static constexpr int kMaxFolds = SERRATE_MAX_RANK - 1;

  // After `size` steps of `stride` the numbering moves on along the next axis out.
  struct Fold {
    int64_t size = 0;
    int64_t stride = 0;
  };

  void* data = nullptr;
  int64_t stride = 0;  // In elements: of the outermost axis, or from row to row if there is no fold.
  DType dtype = DType::kNone;
  int32_t fold_count = 0;
  Fold folds[kMaxFolds] = {};  // Innermost first. Axes that one stride can cover are merged.

  SERRATE_HOST_DEVICE explicit operator bool() const { return dtype != DType::kNone; }

  SERRATE_HOST_DEVICE int64_t offset(int64_t row) const {
    int64_t total = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int i = 0; i < fold_count; ++i) {
      const int64_t outer = row / folds[i].size;
      total += (row - outer * folds[i].size) * folds[i].stride;
      row = outer;
    }
    return total + row * stride;
  }

  SERRATE_HOST_DEVICE void* address(int64_t row) const {
    return static_cast<char*>(data) + offset(row) * size_of(dtype);
  }

  template <class T>
  SERRATE_HOST_DEVICE T* row(int64_t index) const {
    return static_cast<T*>(data) + offset(index);
  }
};

}  // namespace serrate
