#pragma once

// Marks index and scheduling logic that kernels use and that is tested without a GPU.
#ifdef __CUDACC__
#define SERRATE_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SERRATE_HOST_DEVICE inline
#endif

namespace serrate {

template <class T>
SERRATE_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
SERRATE_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
SERRATE_HOST_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SERRATE_HOST_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

}  // namespace serrate
