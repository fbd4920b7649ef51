// Quantises rows to int8. A team of threads takes each row: part of a warp, a warp, or the whole block. The row is
// read twice, the second time from the cache.
#include "core/math/quantize.hpp"
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/linear.hpp"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRun = 8;

// Magnitudes are ordered like their bits, with NaN above all.
__device__ __forceinline__ uint32_t team_max(uint32_t bits, int team) {
  __shared__ uint32_t of_warp[kThreads / kWarpSize];
  for (int distance = min(team, kWarpSize) / 2; distance > 0; distance /= 2) {
    bits = max(bits, __shfl_xor_sync(kAllLanes, bits, distance));
  }
  if (team <= kWarpSize) return bits;
  __syncthreads();
  if (lane_index() == 0) of_warp[threadIdx.x / kWarpSize] = bits;
  __syncthreads();
  for (const uint32_t other : of_warp) bits = max(bits, other);
  return bits;
}

template <class T>
__global__ __launch_bounds__(kThreads) void quantize_kernel(const __grid_constant__ QuantizeProblem problem, int team) {
  const int teams = kThreads / team;
  const int member = threadIdx.x % team;
  wait_for_prior_grid();
  for (int64_t first = int64_t{blockIdx.x} * teams; first < problem.rows; first += int64_t{gridDim.x} * teams) {
    const int64_t row = first + threadIdx.x / team;
    const bool exists = row < problem.rows;
    const int64_t width = exists ? problem.width : 0;
    const T* x = static_cast<const T*>(problem.x.data) + row * problem.x.row_stride;
    float* kept_scale = static_cast<float*>(problem.scale.data) + row * problem.scale.row_stride;
    float scale = 1;
    if (!problem.fixed_scale) {
      uint32_t largest = 0;
#pragma unroll 2
      for (int64_t column = member * kRun; column < width; column += team * kRun) {
        const auto run = Vector<T, kRun>::load(x + column, width - column);
#pragma unroll
        for (const T value : run.values) largest = max(largest, __float_as_uint(static_cast<float>(value)) & INT32_MAX);
      }
      scale = quantize_scale(__uint_as_float(team_max(largest, team)));
      if (exists && member == 0) *kept_scale = scale;
    } else if (exists) {
      scale = *kept_scale;
    }
    int8_t* out = static_cast<int8_t*>(problem.out.data) + row * problem.out.row_stride;
    for (int64_t column = member * kRun; column < width; column += team * kRun) {
      const auto run = Vector<T, kRun>::load(x + column, width - column);
      Vector<int8_t, kRun> result;
#pragma unroll
      for (int i = 0; i < kRun; ++i) result.values[i] = quantize(static_cast<float>(run.values[i]), scale);
      result.store(out + column, width - column);
    }
  }
}

template <class T>
void launch_typed(const Launch& launch, const QuantizeProblem& problem) {
  constexpr int64_t kWidestForWarp = 1536;
  constexpr int64_t kMostBlocks = 1 << 20;
  int team = problem.width > kWidestForWarp ? kThreads : kWarpSize;
  while (team > 1 && team <= kWarpSize && team * kRun >= 2 * problem.width) team /= 2;
  const int64_t blocks = lesser(ceil_div<int64_t>(problem.rows, kThreads / team), kMostBlocks);
  launch_kernel<quantize_kernel<T>>(launch, {dim3(blocks), kThreads}, problem, team);
}

}  // namespace

void quantize_rows(const Launch& launch, const QuantizeProblem& problem) {
  if (problem.dtype == DType::kFloat16) return launch_typed<Half>(launch, problem);
  if (problem.dtype == DType::kBFloat16) return launch_typed<BFloat16>(launch, problem);
  launch_typed<float>(launch, problem);
}

}  // namespace serrate::cuda
