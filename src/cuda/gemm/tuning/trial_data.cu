// Makes the tuner's operands, and compares its results.
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/tuning/trial.hpp"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void fill_random_kernel(void* data, DType dtype, int64_t count, float magnitude, uint32_t seed) {
  wait_for_prior_grid();
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    uint64_t bits = (i + (uint64_t{seed} << 40)) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 31) * 0xD6E8FEB86659FD93 >> 32;
    const float value = static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F * magnitude;
    if (dtype == DType::kInt8) static_cast<int8_t*>(data)[i] = static_cast<int8_t>(bits >> 24);
    if (dtype == DType::kFloat8) static_cast<Float8*>(data)[i] = Float8(static_cast<int8_t>(bits >> 24));
    if (dtype == DType::kFloat32) static_cast<float*>(data)[i] = value;
    if (dtype == DType::kFloat16) static_cast<Half*>(data)[i] = value;
    if (dtype == DType::kBFloat16) static_cast<BFloat16*>(data)[i] = value;
  }
}

__global__ void compare_kernel(StridedVector found, StridedVector wanted, int64_t count, Comparison* result) {
  wait_for_prior_grid();
  uint32_t difference = 0;
  uint32_t magnitude = 0;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    const bool differs = found.dtype == DType::kInt32 &&
                         static_cast<const int32_t*>(found.data)[i] != static_cast<const int32_t*>(wanted.data)[i];
    const float value = float_at(wanted, i);
    difference = max(difference, __float_as_uint(differs ? 1.0F : float_at(found, i) - value) & INT32_MAX);
    magnitude = max(magnitude, __float_as_uint(value) & INT32_MAX);
  }
  difference = __reduce_max_sync(kAllLanes, difference);
  magnitude = __reduce_max_sync(kAllLanes, magnitude);
  if (lane_index() != 0) return;
  atomicMax(&result->largest_difference, difference);
  atomicMax(&result->largest_magnitude, magnitude);
}

}  // namespace

void fill_random(const Launch& launch, void* data, DType dtype, int64_t count, float magnitude, uint32_t seed) {
  launch_persistent<fill_random_kernel>(launch, ceil_div<int64_t>(count, kThreads), kThreads, 0, data, dtype, count,
                                        magnitude, seed);
}

void compare(const Launch& launch, const void* found, const void* wanted, DType dtype, int64_t count,
             Comparison* result) {
  launch_persistent<compare_kernel>(launch, ceil_div<int64_t>(count, kThreads), kThreads, 0,
                                    StridedVector{found, dtype}, StridedVector{wanted, dtype}, count, result);
}

}  // namespace serrate::cuda
