// The driver's own functions. They are found through the run-time, so that the library loads without a driver.
#pragma once

#include <cuda.h>

#include "core/require.hpp"
#include "cuda/runtime/check.hpp"

namespace serrate::cuda {

// The driver's codes and the run-time's agree.
inline void check(CUresult status, const char* action) { check(static_cast<cudaError_t>(status), action); }

// `version` is that of a CUDA in which `name` has the wanted signature.
template <class Function>
Function* find_in_driver(const char* name, unsigned version = 12000) {
  void* entry = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &entry, version, cudaEnableDefault, nullptr), "search the driver");
  if (entry == nullptr) fail(SERRATE_ERROR_UNAVAILABLE, "the NVIDIA driver has no {}", name);
  return reinterpret_cast<Function*>(entry);
}

}  // namespace serrate::cuda
