#pragma once

#include <cuda_runtime.h>

#include <atomic>

#include "core/context.hpp"
#include "cuda/runtime/check.hpp"

namespace serrate::cuda {

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  unsigned cluster = 1;  // Blocks in a cluster, along x; more than 1 needs sm_90.
};

// Readies a kernel for the context's device, once, and returns how many of its blocks a multiprocessor holds.
// `threads` and `shared_bytes` must be the same on every call for one kernel.
template <auto kKernel>
int resident_blocks(const Context& context, int threads, int shared_bytes) {
  constexpr int kRememberedDevices = 64;
  static std::atomic<int> remembered[kRememberedDevices];
  const int device = context.device.device_index;
  int blocks = device < kRememberedDevices ? remembered[device].load(std::memory_order_acquire) : 0;
  if (blocks > 0) return blocks;
  check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "reserve a kernel's shared memory");
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kKernel, threads, shared_bytes), "size a kernel's grid");
  if (device < kRememberedDevices) remembered[device].store(blocks, std::memory_order_release);
  return blocks;
}

// Enqueues a kernel, which must follow the rule of device/grid_order.cuh. One that takes more than 48 KiB of shared
// memory needs resident_blocks() first.
template <auto kKernel, class... Arguments>
void launch_kernel(const Launch& launch, const Grid& grid, const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2]{};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {grid.cluster, 1, 1};
  const unsigned used = grid.cluster > 1 ? 2 : 1;
  const cudaLaunchConfig_t config{grid.blocks,
                                  dim3(grid.threads),
                                  static_cast<size_t>(grid.shared_bytes),
                                  static_cast<cudaStream_t>(launch.stream),
                                  attributes,
                                  launch.context.device.compute_capability >= 90 ? used : 0u};
  check(cudaLaunchKernelEx(&config, kKernel, arguments...), "launch a kernel");
}

// Launches as many blocks as the device holds at once, or `most_blocks` if that is fewer.
template <auto kKernel, class... Arguments>
void launch_persistent(const Launch& launch, int64_t most_blocks, int threads, int shared_bytes,
                       const Arguments&... arguments) {
  const int64_t resident =
      resident_blocks<kKernel>(launch.context, threads, shared_bytes) * launch.context.processors();
  launch_kernel<kKernel>(launch, {dim3(lesser(resident, most_blocks)), threads, shared_bytes}, arguments...);
}

}  // namespace serrate::cuda
