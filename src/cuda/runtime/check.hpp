#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace serrate::cuda {

[[noreturn]] void throw_cuda_error(cudaError_t status, const char* action);
[[noreturn]] void throw_out_of_memory(int64_t bytes);

// `action` completes "CUDA failed to ...".
inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) throw_cuda_error(status, action);
}

}  // namespace serrate::cuda
