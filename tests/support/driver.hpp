// The CUDA driver's own functions, for builds with CUDA.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <doctest/doctest.h>

// CUDA 12's header names an older version than its driver gives.
#if CUDA_VERSION < 13000
#undef cuCtxCreate
#define cuCtxCreate cuCtxCreate_v4
#endif

namespace harness {

template <class Function>
Function* driver_entry(const char* name) {
  void* entry = nullptr;
  REQUIRE(cudaGetDriverEntryPointByVersion(name, &entry, CUDA_VERSION, cudaEnableDefault, nullptr) == cudaSuccess);
  return reinterpret_cast<Function*>(entry);
}

}  // namespace harness
