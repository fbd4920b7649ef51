// How the generic kernels read, write and share out their elements.
#pragma once

#include "core/problems/generic.hpp"
#include "cuda/ptx/element.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

using Access = ElementAccess<Half, BFloat16>;

inline constexpr int kGenericThreads = 256;

// A grid whose threads loop over `threads` places.
inline Grid generic_grid(const Launch& launch, int64_t threads) {
  const int64_t most = int64_t{64} * launch.context.processors();
  return {dim3(lesser(ceil_div<int64_t>(threads, kGenericThreads), most)), kGenericThreads};
}

__device__ __forceinline__ int64_t grid_thread() { return int64_t{blockIdx.x} * kGenericThreads + threadIdx.x; }
__device__ __forceinline__ int64_t grid_threads() { return int64_t{gridDim.x} * kGenericThreads; }

}  // namespace serrate::cuda
