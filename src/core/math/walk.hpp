// Index logic for several strided arrays that share a shape.
#pragma once

#include <cstdint>

#include "core/dtype.hpp"

namespace serrate {

// Elements of a type that is known only when the kernel runs.
struct AnyArray {
  void* data = nullptr;
  DType dtype = DType::kNone;
};

// An offset or a stride for each array, in elements.
template <int kArrays>
struct PerArray {
  int64_t of[kArrays] = {};

  SERRATE_HOST_DEVICE int64_t operator[](int array) const { return of[array]; }
};

// Axes, outermost first. With none, there is one position.
template <int kArrays>
struct Walk {
  int32_t rank = 0;
  int64_t sizes[SERRATE_MAX_RANK] = {};
  PerArray<kArrays> strides[SERRATE_MAX_RANK];

  // Adds an innermost axis, and merges it with the one before if every array allows that.
  void append(int64_t size, const PerArray<kArrays>& steps) {
    if (size == 1) return;
    bool merges = rank > 0;
    for (int i = 0; merges && i < kArrays; ++i) merges = strides[rank - 1][i] == steps[i] * size;
    if (!merges) sizes[rank++] = 1;
    sizes[rank - 1] *= size;
    strides[rank - 1] = steps;
  }

  SERRATE_HOST_DEVICE int64_t count() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= sizes[axis];
    return product;
  }

  // Where the position with this row-major number is in each array.
  SERRATE_HOST_DEVICE PerArray<kArrays> at(int64_t position) const {
    PerArray<kArrays> offsets;
    for (int axis = rank - 1; axis >= 0; --axis) {
      const int64_t outer = axis == 0 ? 0 : position / sizes[axis];
      const int64_t index = position - outer * sizes[axis];
      for (int i = 0; i < kArrays; ++i) offsets.of[i] += index * strides[axis][i];
      position = outer;
    }
    return offsets;
  }
};

// A walk with its innermost axis apart, for kernels to loop over.
template <int kArrays>
struct RowWalk {
  Walk<kArrays> rows;
  int64_t width = 1;
  PerArray<kArrays> steps;

  RowWalk() = default;
  explicit RowWalk(const Walk<kArrays>& whole) : rows(whole) {
    if (rows.rank == 0) return;
    width = rows.sizes[--rows.rank];
    steps = rows.strides[rows.rank];
  }
};

}  // namespace serrate
