// The driver's own functions. They are found through the run-time, so that the library loads without a driver.
#pragma once

#include <cuda.h>

#include "core/require.hpp"
#include "cuda/runtime/check.hpp"

namespace serrate::cuda {

template <class Function>
Function* find_in_driver(const char* name) {
  void* entry = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault, nullptr), "search the driver");
  if (entry == nullptr) fail(SERRATE_ERROR_UNAVAILABLE, "the NVIDIA driver has no {}", name);
  return reinterpret_cast<Function*>(entry);
}

}  // namespace serrate::cuda
