// Aligned runs of elements whose type is known only at run time, as floats.
#pragma once

#include "core/math/float8.hpp"
#include "cuda/ptx/vector.cuh"

namespace serrate::cuda {

template <class T, int kCount>
__device__ __forceinline__ void load_run_of(float* values, const void* data, int64_t index) {
  const auto run = *reinterpret_cast<const Vector<T, kCount>*>(static_cast<const T*>(data) + index);
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = static_cast<float>(run.values[i]);
}

template <class T, int kCount>
__device__ __forceinline__ void store_run_of(const float* values, void* data, int64_t index) {
  Vector<T, kCount> run;
#pragma unroll
  for (int i = 0; i < kCount; ++i) run.values[i] = static_cast<T>(values[i]);
  *reinterpret_cast<Vector<T, kCount>*>(static_cast<T*>(data) + index) = run;
}

// These two take float32, float16 and bfloat16.
template <int kCount>
__device__ __forceinline__ void load_run(float* values, const void* data, DType dtype, int64_t index) {
  if (dtype == DType::kFloat16) return load_run_of<Half, kCount>(values, data, index);
  if (dtype == DType::kBFloat16) return load_run_of<BFloat16, kCount>(values, data, index);
  load_run_of<float, kCount>(values, data, index);
}

template <int kCount>
__device__ __forceinline__ void store_run(const float* values, void* data, DType dtype, int64_t index) {
  if (dtype == DType::kFloat16) return store_run_of<Half, kCount>(values, data, index);
  if (dtype == DType::kBFloat16) return store_run_of<BFloat16, kCount>(values, data, index);
  store_run_of<float, kCount>(values, data, index);
}

// Whether runs of `count` may start at `data` and at every multiple of the strides, which are combined by `|`.
inline bool holds_runs(int count, const void* data, DType dtype, int64_t strides) {
  return reinterpret_cast<uintptr_t>(data) % lesser(count * greater(size_of(dtype), 1), 16) == 0 &&
         strides % count == 0;
}

}  // namespace serrate::cuda
