// Sixteen bytes of elements: what one thread moves with one instruction.
#pragma once

#include <cstring>

#include "cuda/ptx/eviction.hpp"
#include "cuda/ptx/vector.cuh"

namespace serrate::cuda {

using Packet = Vector<uint32_t, kPacketBytes / sizeof(uint32_t)>;

template <class T>
inline constexpr int kPackOf = kPacketBytes / sizeof(T);

struct Plus {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Times {
  template <class T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a * b;
  }
};

struct Replace {
  template <class T>
  __device__ __forceinline__ T operator()(T, T b) const {
    return b;
  }
};

// Rows pass by once, and must not push the parameters out of L1.
enum class Reuse { kNone, kExpected };

// Zeros, without reading, if not `valid`.
template <Reuse kReuse>
__device__ __forceinline__ Packet load_packet(const void* address, bool valid, Eviction eviction = Eviction::kNormal) {
  Packet packet{};
  uint32_t(&words)[4] = packet.values;
#define SERRATE_LOAD(policy, hint)                                                                                \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global" policy ".v4.b32 {%0,%1,%2,%3}, [%4]" hint ";}" \
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])                                   \
               : "l"(address), "r"(static_cast<int>(valid)), "l"(static_cast<uint64_t>(eviction))                 \
               : "memory")
  if constexpr (kReuse == Reuse::kNone) {
#if __CUDA_ARCH__ >= 900
    // Without a hint such a load leaves L2 first, and a large norm with a residual takes a tenth longer.
    SERRATE_LOAD(".L1::no_allocate.L2::cache_hint", ", %6");
#else
    SERRATE_LOAD(".L1::no_allocate", "");
#endif
  } else {
    SERRATE_LOAD("", "");
  }
#undef SERRATE_LOAD
  return packet;
}

// For an address that is `skew` bytes past a packet's boundary. It reads up to 8 bytes on either side of the result.
template <class T>
__device__ __forceinline__ Packet load_skewed_packet(const T* address, int skew, bool valid) {
  const auto* const pairs = reinterpret_cast<const uint2*>(reinterpret_cast<const char*>(address) - (skew & 7));
  __builtin_assume(__isGlobal(pairs));
  uint32_t words[6] = {};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const uint2 pair = valid ? pairs[i] : uint2{};
    words[2 * i] = pair.x;
    words[2 * i + 1] = pair.y;
  }
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (skew & 4) != 0 ? words[i + 1] : words[i];
  Packet packet;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    packet.values[i] = sizeof(T) < 4 ? __funnelshift_r(words[i], words[i + 1], skew * 8) : words[i];
  return packet;
}

template <class Packed>
__device__ __forceinline__ void store_aligned(void* address, const Packed& packed) {
  __builtin_assume(__isGlobal(address));
  if constexpr (std::is_same_v<Packed, Packet>) {
    *static_cast<uint4*>(address) = {packed.values[0], packed.values[1], packed.values[2], packed.values[3]};
  } else {
    *static_cast<Packed*>(address) = packed;
  }
}

template <class T, class Packed>
__device__ __forceinline__ void store_elements(T* address, const Packed& packed) {
  T elements[sizeof(Packed) / sizeof(T)];
  memcpy(elements, &packed, sizeof packed);
#pragma unroll
  for (int i = 0; i < static_cast<int>(sizeof(Packed) / sizeof(T)); ++i) address[i] = elements[i];
}

template <class T>
__device__ __forceinline__ Wide<T> element_of(const Packet& packet, int index) {
  if constexpr (sizeof(T) == 2) {
    const float2 pair = unpack_pair<T>(packet.values[index / 2]);
    return index % 2 == 0 ? pair.x : pair.y;
  } else if constexpr (sizeof(T) == 4) {
    return __uint_as_float(packet.values[index]);
  } else {
    return __hiloint2double(static_cast<int>(packet.values[2 * index + 1]), static_cast<int>(packet.values[2 * index]));
  }
}

template <class T>
__device__ __forceinline__ Wide<T> element_of(T element, int) {
  return static_cast<Wide<T>>(element);
}

template <class T>
__device__ __forceinline__ Packet packet_of(const Wide<T>* values) {
  Packet packet;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (sizeof(T) == 2) {
      packet.values[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    } else if constexpr (sizeof(T) == 4) {
      packet.values[i] = __float_as_uint(values[i]);
    } else {
      packet.values[i] = i % 2 == 0 ? __double2loint(values[i / 2]) : __double2hiint(values[i / 2]);
    }
  }
  return packet;
}

}  // namespace serrate::cuda
