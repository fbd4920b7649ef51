// Words in global memory by which the blocks of one grid signal to each other.
#pragma once

#include "cuda/ptx/packet.cuh"

namespace serrate::cuda {

__device__ __forceinline__ uint32_t load_relaxed(const uint32_t* address) {
  uint32_t word;
  asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(address) : "memory");
  return word;
}

// Each word is read whole, but not the four together.
__device__ __forceinline__ Packet load_relaxed_packet(const uint32_t* address) {
  Packet packet;
  asm volatile("ld.relaxed.gpu.global.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(packet.values[0]), "=r"(packet.values[1]), "=r"(packet.values[2]), "=r"(packet.values[3])
               : "l"(address)
               : "memory");
  return packet;
}

__device__ __forceinline__ void store_relaxed(uint32_t* address, uint32_t word) {
  asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(address), "r"(word) : "memory");
}

// Whoever sees the new count, and then calls acquire(), also sees what this thread has seen or written.
__device__ __forceinline__ void count_and_release(uint32_t* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

__device__ __forceinline__ void acquire() { asm volatile("fence.acquire.gpu;" ::: "memory"); }

template <class Condition>
__device__ __forceinline__ void spin_until(const Condition& holds) {
#ifdef SERRATE_TRAP_HANGS
  for (uint32_t tries = 0; !holds(); ++tries) {
    if (tries == 1 << 24) __trap();
  }
#else
  while (!holds()) {
  }
#endif
}

}  // namespace serrate::cuda
