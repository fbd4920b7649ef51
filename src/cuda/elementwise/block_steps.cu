// The fused blocks' small steps.
#include "cuda/elementwise/block_steps.hpp"
#include "cuda/elementwise/grid.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {
namespace {

// Zeros past `count`: an array has room for a whole last packet, but nothing has set its end.
template <class T>
__device__ __forceinline__ void load_values(float (&values)[kPackOf<T>], const void* array, int64_t first,
                                            int64_t count) {
  const T* const from = static_cast<const T*>(array) + first;
  const bool is_whole = first + kPackOf<T> <= count;
  const Packet packet = load_packet<Reuse::kNone>(from, is_whole);
#pragma unroll
  for (int i = 0; i < kPackOf<T>; ++i) values[i] = element_of<T>(packet, i);
  if (is_whole) return;
#pragma unroll
  for (int i = 0; i < kPackOf<T>; ++i) {
    if (first + i < count) values[i] = static_cast<float>(from[i]);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) inner_kernel(const __grid_constant__ InnerProblem problem) {
  constexpr int kPack = kPackOf<T>;
  const auto scale = static_cast<float>(problem.dropout.scale);
  wait_for_prior_grid();
  let_next_grid_start();
  for (int64_t first = first_item() * kPack; first < problem.count; first += item_step() * kPack) {
    const auto store = [&](void* array, const float* values) {
      store_aligned(static_cast<T*>(array) + first, packet_of<T>(values));
    };
    float values[kPack], factors[kPack], result[kPack];
    load_values<T>(values, problem.values, first, problem.count);
#pragma unroll
    for (float& factor : factors) factor = 1;
    if (problem.factors != nullptr) load_values<T>(factors, problem.factors, first, problem.count);
    const uint32_t kept = problem.dropout.kept(first, kPack);
    if (problem.is_backward) {
      load_values<T>(result, problem.result, first, problem.count);
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        result[i] = (kept >> i & 1) != 0 ? result[i] * scale : 0;
        factors[i] *= result[i] * slope_of(problem.activation, values[i]);
      }
      store(problem.values, factors);
      if (problem.factors == nullptr) continue;
    }
    activate(problem.activation, values);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      values[i] = problem.is_backward    ? values[i] * result[i]
                  : (kept >> i & 1) != 0 ? values[i] * factors[i] * scale
                                         : 0;
    }
    store(problem.is_backward ? problem.factors : problem.result, values);
  }
}

// Each lane tests a row, and then the warp clears those that are padding.
__global__ void __launch_bounds__(kThreads) zero_padding_kernel(const __grid_constant__ ZeroPaddingProblem problem) {
  const int64_t row_bytes = problem.width * size_of(problem.out.dtype);
  wait_for_prior_grid();
  let_next_grid_start();
  for (int64_t first = first_item() - lane_index(); first < problem.rows; first += item_step()) {
    const int64_t own = first + lane_index();
    for (uint32_t rows = __ballot_sync(kAllLanes, own < problem.rows && problem.is_padding(own)); rows != 0;
         rows &= rows - 1) {
      auto* const row = static_cast<char*>(problem.out.address(first + __ffs(static_cast<int>(rows)) - 1));
      if ((reinterpret_cast<uint64_t>(row) | row_bytes) % kPacketBytes == 0) {
        for (int64_t i = lane_index(); i < row_bytes / kPacketBytes; i += kWarpSize)
          store_aligned(row + i * kPacketBytes, Packet{});
      } else {
        for (int64_t i = lane_index(); i < row_bytes / 2; i += kWarpSize) reinterpret_cast<uint16_t*>(row)[i] = 0;
      }
    }
  }
}

// A block sums one part of the rows for 32 columns: each warp takes every eighth row, and the first adds them up.
template <class T>
__global__ void __launch_bounds__(kThreads) column_sum_kernel(const ColumnSumProblem problem) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ float shares[kWarps][kWarpSize];
  const int64_t column = int64_t{blockIdx.x} * kWarpSize + lane_index();
  const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
  const int64_t share = ceil_div<int64_t>(problem.rows, gridDim.y);
  const int64_t end = column < problem.width ? lesser((blockIdx.y + 1) * share, problem.rows) : 0;
  wait_for_prior_grid();
  let_next_grid_start();
  float sum = 0;
#pragma unroll 8
  for (int64_t row = blockIdx.y * share + warp; row < end; row += kWarps) {
    sum += static_cast<float>(static_cast<const T*>(problem.values)[row * problem.width + column]);
  }
  shares[warp][lane_index()] = sum;
  __syncthreads();
  if (warp > 0 || column >= problem.width) return;
  for (int other = 1; other < kWarps; ++other) sum += shares[other][lane_index()];
  const int64_t place = blockIdx.y * problem.width + column;
  if (problem.sums.dtype == DType::kFloat32) static_cast<float*>(problem.sums.data)[place] = sum;
  if (problem.sums.dtype == DType::kFloat16) static_cast<Half*>(problem.sums.data)[place] = static_cast<Half>(sum);
  if (problem.sums.dtype == DType::kBFloat16)
    static_cast<BFloat16*>(problem.sums.data)[place] = static_cast<BFloat16>(sum);
}

}  // namespace

void inner_step(const Launch& launch, const InnerProblem& problem) {
  with_narrow_float_type(problem.dtype, [&]<class T>(T) {
    launch_kernel<inner_kernel<T>>(launch, grid_for(ceil_div<int64_t>(problem.count, kPackOf<T>)), problem);
  });
}

void zero_padding(const Launch& launch, const ZeroPaddingProblem& problem) {
  launch_kernel<zero_padding_kernel>(launch, grid_for(problem.rows), problem);
}

void sum_columns(const Launch& launch, const ColumnSumProblem& problem, float* partial_sums) {
  const auto sum = [&](const ColumnSumProblem& pass, int64_t parts) {
    with_narrow_float_type(pass.dtype, [&]<class T>(T) {
      launch_kernel<column_sum_kernel<T>>(launch, {dim3(ceil_div<int64_t>(pass.width, kWarpSize), parts), kThreads},
                                          pass);
    });
  };
  const int64_t parts = problem.parts();
  if (parts == 1) return sum(problem, 1);
  sum({problem.dtype, problem.rows, problem.width, problem.values, {partial_sums, DType::kFloat32}}, parts);
  sum({DType::kFloat32, parts, problem.width, partial_sums, problem.sums}, 1);
}

}  // namespace serrate::cuda
