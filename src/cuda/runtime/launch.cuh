#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <type_traits>

#include "core/context.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/enqueue.hpp"

namespace serrate::cuda {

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

// Converts the arguments to the kernel's own parameter types, since the driver sees only their addresses.
template <class... Parameters>
void enqueue_converted(const Launch& launch, const Grid& grid, void (*kernel)(Parameters...), KernelHandle& handle,
                       const std::type_identity_t<Parameters>&... arguments) {
  const void* addresses[] = {&arguments...};
  enqueue(launch, grid, reinterpret_cast<const void*>(kernel), handle, addresses);
}

// Enqueues a kernel, which must follow the rule of ptx/grid_order.cuh. One that takes more than 48 KiB of shared
// memory needs resident_blocks() first.
template <auto kKernel, class... Arguments>
void launch_kernel(const Launch& launch, const Grid& grid, const Arguments&... arguments) {
  static KernelHandle handle;
  enqueue_converted(launch, grid, kKernel, handle, arguments...);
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
