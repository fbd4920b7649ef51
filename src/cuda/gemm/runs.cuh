// Eight neighbouring values of a fused product's matrices, which hold T or float32.
#pragma once

#include "cuda/gemm/quantize.cuh"
#include "cuda/ptx/packet.cuh"

namespace serrate::cuda {

// As it came from memory.
template <class T>
struct LoadedRun {
  static constexpr int kPackets = kRun / kPackOf<T>;
  Packet packets[kPackets];

  // Past the L1 cache, since another block of this grid may have written it.
  __device__ __forceinline__ static LoadedRun from(const T* address) { return by<__ldcg>(address); }
  __device__ __forceinline__ static LoadedRun cached(const T* address) { return by<__ldca>(address); }

  template <uint4 kLoad(const uint4*)>
  __device__ __forceinline__ static LoadedRun by(const T* address) {
    LoadedRun run;
#pragma unroll
    for (int i = 0; i < kPackets; ++i)
      run.packets[i] = Packet::from_word(kLoad(reinterpret_cast<const uint4*>(address) + i));
    return run;
  }
  __device__ __forceinline__ float operator[](int index) const {
    return element_of<T>(packets[index / kPackOf<T>], index % kPackOf<T>);
  }
};

// In assembly, or the compiler may split the store, or branch around it.
__device__ __forceinline__ void store_if(bool condition, void* address, uint4 words) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2,%3,%4,%5}; }" ::"r"(int{condition}),
               "l"(address), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
}

__device__ __forceinline__ void store_if(bool condition, void* address, uint2 words) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2,%3}; }" ::"r"(int{condition}),
               "l"(address), "r"(words.x), "r"(words.y));
}

template <class T>
__device__ __forceinline__ void store_if(bool condition, T* address, const Run& values) {
#pragma unroll
  for (int i = 0; i < kRun; i += kPackOf<T>) store_if(condition, address + i, packet_of<T>(values + i).word());
}

// Has a value worked out here, and kept, and not where it is used.
template <class T>
__device__ __forceinline__ T* settled(T* address) {
  asm volatile("" : "+l"(address));
  return address;
}

// Calls body(T{}), or body(float{}) for float32.
template <class T, class Body>
__device__ __forceinline__ void with_float_or(DType dtype, const Body& body) {
  if (dtype == DType::kFloat32) return body(float{});
  body(T{});
}

}  // namespace serrate::cuda
