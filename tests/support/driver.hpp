// The CUDA driver's own functions, for builds with CUDA.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

namespace harness {

template <class Function>
Function* driver_entry(const char* name) {
  void* entry = nullptr;
  REQUIRE(cudaGetDriverEntryPointByVersion(name, &entry, CUDA_VERSION, cudaEnableDefault, nullptr) == cudaSuccess);
  return reinterpret_cast<Function*>(entry);
}

}  // namespace harness
