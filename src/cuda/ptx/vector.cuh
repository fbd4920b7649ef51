// Neighbouring elements that move together, in the widest accesses that their size allows.
#pragma once

#include "core/host_device.hpp"
#include "cuda/ptx/float_types.cuh"
#include "cuda/ptx/packet.hpp"

namespace serrate::cuda {

// An unsigned value of this many bytes.
template <int kBytes>
using Word = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

template <class T, int kCount>
struct alignas(lesser<size_t>(sizeof(T) * kCount, kPacketBytes)) Vector {
  T values[kCount];

  // An element in the type that arithmetic is done in. 16-bit ones are converted a pair at a time.
  __device__ __forceinline__ Wide<T> operator[](int index) const {
    if constexpr (sizeof(T) == 2 && kCount > 1) {
      const float2 pair = unpack_pair<T>(reinterpret_cast<const uint32_t*>(values)[index / 2]);
      return index % 2 == 0 ? pair.x : pair.y;
    } else {
      return static_cast<Wide<T>>(values[index]);
    }
  }

  // Rounds value(0), value(1) and so on.
  template <class Value>
  __device__ __forceinline__ static Vector of(Value value) {
    Vector result;
    if constexpr (sizeof(T) == 2 && kCount > 1) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2) {
        reinterpret_cast<uint32_t*>(result.values)[i / 2] = pack_pair<T>(value(i), value(i + 1));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) result.values[i] = static_cast<T>(value(i));
    }
    return result;
  }

  // A vector of at most a packet, as one value. Copying that does not take 16-bit elements apart.
  __device__ __forceinline__ auto word() const { return *reinterpret_cast<const Word<sizeof values>*>(values); }
  __device__ __forceinline__ static Vector from_word(Word<sizeof(T) * kCount> word) {
    Vector result;
    *reinterpret_cast<decltype(word)*>(result.values) = word;
    return result;
  }

  // These two take any address. Elements from `count` on are not touched, and load as zeros.
  __device__ __forceinline__ static Vector load(const T* from, int64_t count) {
    if (is_whole(from, count)) return *reinterpret_cast<const Vector*>(from);
    Vector result;
#pragma unroll
    for (int i = 0; i < kCount; ++i) result.values[i] = i < count ? from[i] : T{};
    return result;
  }

  __device__ __forceinline__ void store(T* to, int64_t count) const {
    if (is_whole(to, count)) {
      *reinterpret_cast<Vector*>(to) = *this;
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < count) to[i] = values[i];
    }
  }

  __device__ __forceinline__ static bool is_whole(const T* address, int64_t count) {
    return count >= kCount && reinterpret_cast<uintptr_t>(address) % alignof(Vector) == 0;
  }
};

}  // namespace serrate::cuda
