// Kernel launches, without their types. Kernels use launch.cuh.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>

#include "core/context.hpp"

namespace serrate::cuda {

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  unsigned cluster = 1;         // Blocks in a cluster, along x; more than 1 needs sm_90.
  bool has_substitute = false;  // Another kernel runs on the cards that lack the shared memory.
};

// The driver's name for a kernel, on every device. The first launch fills it in.
using KernelHandle = std::atomic<cudaKernel_t>;

void enqueue(const Launch& launch, const Grid& grid, const void* kernel, KernelHandle& handle, const void** arguments);

}  // namespace serrate::cuda
