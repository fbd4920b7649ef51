#pragma once

#include <cuda_runtime_api.h>

namespace serrate::cuda {

[[noreturn]] void throw_cuda_error(cudaError_t status, const char* action);

// `action` completes "CUDA failed to ...".
inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) throw_cuda_error(status, action);
}

}  // namespace serrate::cuda
