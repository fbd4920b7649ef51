#pragma once

#include "cuda/ptx/shared_tile.cuh"

namespace serrate::cuda {

// The dynamic shared memory of a kernel that has no static one and no cluster, at an address that the compiler knows.
// It would otherwise work the address out again and again, from a special register that is slow to read.
template <class Memory>
__device__ __forceinline__ Memory& only_shared() {
  constexpr uint32_t kReservedBytes = 1024;
  extern __shared__ __align__(1024) char shared[];
  if (shared_address(shared) != kReservedBytes) __trap();
  return *static_cast<Memory*>(__cvta_shared_to_generic(kReservedBytes));
}

}  // namespace serrate::cuda
