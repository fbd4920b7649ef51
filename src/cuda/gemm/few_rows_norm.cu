// The norm after a product with few rows. Its time is that of one thread's instructions, so a block takes each row and
// a thread eight values, and all that needs no data is done while the product still runs.
#include "core/math/overflow_unit.hpp"
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/gemm/runs.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kMostThreads = kMostFewRowsNormWidth / kRun;

// The block's sums of the values and of their squares.
__device__ __forceinline__ float2 moments_of(const Run& values, float2* of_warps) {
  float2 sums{};
#pragma unroll
  for (const float value : values) sums = {sums.x + value, fmaf(value, value, sums.y)};
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    sums = {sums.x + __shfl_xor_sync(kAllLanes, sums.x, distance),
            sums.y + __shfl_xor_sync(kAllLanes, sums.y, distance)};
  }
  of_warps[threadIdx.x / kWarpSize] = sums;
  __syncthreads();
  sums = {};
#pragma unroll
  for (int warp = 0; warp < kMostThreads / kWarpSize; ++warp)
    sums = {sums.x + of_warps[warp].x, sums.y + of_warps[warp].y};
  return sums;
}

// `parts` holds the product as kParts float32 terms, [kParts, part_rows, columns].
template <class T, class Stream, int kParts>
__global__ __launch_bounds__(kMostThreads) void few_rows_norm_kernel(const __grid_constant__ FusedProduct fused,
                                                                     const float* parts, int part_rows) {
  __shared__ __align__(16) float2 of_warps[2][kMostThreads / kWarpSize];
  __shared__ float pivot;
  let_next_grid_start();
  const LinearProblem& problem = fused.product;
  const FusedNorm& norm = fused.norm;
  const int width = static_cast<int>(problem.columns);
  const bool exists = threadIdx.x * kRun < width;
  const int first = exists ? threadIdx.x * kRun : 0;
  const auto place = [&]<class Element>(Element, const auto& matrix) {
    return settled(static_cast<Element*>(const_cast<void*>(matrix.data)) + blockIdx.x * matrix.row_stride + first);
  };
  const float* terms[kParts];
#pragma unroll
  for (int i = 0; i < kParts; ++i) terms[i] = settled(parts + (i * part_rows + blockIdx.x) * width + first);
  const Stream* const residual = place(Stream{}, norm.residual);
  Stream* const sum = place(Stream{}, norm.sum);
  T* const out = place(T{}, problem.out);
  if (!problem.has_constant_weight) wait_for_prior_grid();
  Run values, scale, bias;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    values[i] = float_at(problem.bias, first + i);
    scale[i] = float_at(norm.scale, first + i);
    bias[i] = float_at(norm.bias, first + i);
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (!norm.scale) scale[i] = 1;
    asm volatile("" : "+f"(values[i]), "+f"(scale[i]), "+f"(bias[i]));
  }
  if (threadIdx.x < 2 * kMostThreads / kWarpSize) of_warps[threadIdx.x % 2][threadIdx.x / 2] = {};
  const float share = __fdividef(1, static_cast<float>(width));
  wait_for_prior_grid();

  LoadedRun<float> loaded[kParts];
#pragma unroll
  for (int i = 0; i < kParts; ++i) loaded[i] = LoadedRun<float>::from(terms[i]);
  const auto other = norm.residual.row_stride != 0 ? LoadedRun<Stream>::from(residual) : LoadedRun<Stream>{};
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
#pragma unroll
    for (const LoadedRun<float>& part : loaded) values[i] += part[i];
    values[i] += other[i];
  }
  store_if(exists && norm.sum.row_stride != 0, sum, values);
  // No value is further from the mean than the root of the width, in deviations. So moments about one lose little.
  if (threadIdx.x == 0) pivot = norm.is_rms ? 0 : values[0];
  __syncthreads();
#pragma unroll
  for (float& value : values) value = exists ? value - pivot : 0;
  float2 moments = moments_of(values, of_warps[0]);
  float epsilon = norm.epsilon;
  if (moments.y == INFINITY) [[unlikely]] {
#pragma unroll
    for (float& value : values) value *= kOverflowUnit<float>;
    moments = moments_of(values, of_warps[1]);
    epsilon = 0;
  }
  const float mean = norm.is_rms ? 0 : moments.x * share;
  const float factor = rsqrtf(fmaf(-mean, mean, moments.y * share) + epsilon);
#pragma unroll
  for (int i = 0; i < kRun; ++i) values[i] = fmaf((values[i] - mean) * factor, scale[i], bias[i]);
  store_if(exists, out, values);
}

template <class T, class Stream>
void launch_typed(const Launch& launch, const FusedProduct& fused, const ProductParts& parts) {
  const Grid grid{dim3(fused.product.rows),
                  static_cast<int>(round_up<int64_t>(fused.product.columns / kRun, kWarpSize))};
  const auto launch_for = [&]<int kParts>() {
    launch_kernel<few_rows_norm_kernel<T, Stream, kParts>>(launch, grid, fused, parts.data, parts.rows);
  };
  static_assert(ProductParts::kMost == 4);
  parts.count == 1   ? launch_for.template operator()<1>()
  : parts.count == 2 ? launch_for.template operator()<2>()
                     : launch_for.template operator()<4>();
}

}  // namespace

void normalize_few_rows(const Launch& launch, const FusedProduct& fused, const ProductParts& parts) {
  with_narrow_float_type(fused.product.out_dtype, [&]<class T>(T) {
    fused.norm.dtype == DType::kFloat32 ? launch_typed<T, float>(launch, fused, parts)
                                        : launch_typed<T, T>(launch, fused, parts);
  });
}

}  // namespace serrate::cuda
