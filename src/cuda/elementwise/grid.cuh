// Elementwise passes: a thread takes one packet at a time.
#pragma once

#include "cuda/ptx/packet.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

inline constexpr int kThreads = 256;

inline Grid grid_for(int64_t threads) {
  return {dim3(lesser<int64_t>(ceil_div<int64_t>(threads, kThreads), INT32_MAX)), kThreads};
}

__device__ __forceinline__ int64_t first_item() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
__device__ __forceinline__ int64_t item_step() { return int64_t{gridDim.x} * kThreads; }

}  // namespace serrate::cuda
