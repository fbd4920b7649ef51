// The element types of jagged arithmetic, and rows of them read a vector at a time.
#pragma once

#include <initializer_list>

#include "core/problems/jagged.hpp"
#include "cuda/ptx/float_types.cuh"

namespace serrate::cuda {

// The widest access, up to 16 bytes, that suits every row of these tensors.
inline int common_alignment(DType dtype, int64_t width, std::initializer_list<Rows> tensors) {
  uint64_t bits = 16 | width * size_of(dtype);
  for (const Rows& rows : tensors) {
    bits |= reinterpret_cast<uintptr_t>(rows.data) | (rows.row_stride | rows.batch_stride) * size_of(dtype);
  }
  return static_cast<int>(bits & -bits);
}

// An unsigned value of this many bytes.
template <int kBytes>
using Word = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

// Neighbouring elements that move as one word.
template <class T, int kCount>
struct Vector {
  Word<kCount * sizeof(T)> word;

  __device__ __forceinline__ Wide<T> operator[](int index) const {
    if constexpr (sizeof(T) == 2 && kCount > 1) {
      const float2 pair = unpack_pair<T>(reinterpret_cast<const uint32_t*>(&word)[index / 2]);
      return index % 2 == 0 ? pair.x : pair.y;
    } else {
      return static_cast<Wide<T>>(reinterpret_cast<const T*>(&word)[index]);
    }
  }

  // Rounds value(0), value(1) and so on.
  template <class Value>
  __device__ __forceinline__ static Vector of(Value value) {
    Vector result;
    if constexpr (sizeof(T) == 2 && kCount > 1) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        reinterpret_cast<uint32_t*>(&result.word)[i / 2] = pack_pair<T>(value(i), value(i + 1));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) reinterpret_cast<T*>(&result.word)[i] = static_cast<T>(value(i));
    }
    return result;
  }
};

}  // namespace serrate::cuda
