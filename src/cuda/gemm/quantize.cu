// Quantises rows to int8 or FP8. A team of threads takes each row: part of a warp, a warp, or the whole block. It holds
// the row in registers, or if that is too long reads it twice, the second time from the cache.
#include "core/error.hpp"
#include "cuda/gemm/linear.hpp"
#include "cuda/gemm/runs.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kMostThreads = 512;
constexpr int kSharedThreads = 128;  // Of a block with several teams.
constexpr int kMostRuns = 4;         // That a thread holds.

// As integers, magnitudes sort with NaN on top.
__device__ __forceinline__ float team_largest(float own, int team) {
  __shared__ uint32_t of_warp[kMostThreads / kWarpSize];
  uint32_t largest = __float_as_uint(own);
  if (team < kWarpSize) {
    for (int distance = team / 2; distance > 0; distance /= 2)
      largest = max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    return __uint_as_float(largest);
  }
  largest = __reduce_max_sync(kAllLanes, largest);
  if (team == kWarpSize) return __uint_as_float(largest);
  if (lane_index() == 0) of_warp[threadIdx.x / kWarpSize] = largest;
  __syncthreads();
  return __uint_as_float(__reduce_max_sync(kAllLanes, lane_index() * kWarpSize < team ? of_warp[lane_index()] : 0));
}

// Brings a value within the range of a given scale.
template <class Byte>
__device__ __forceinline__ float clamp_to(float bound, float value) {
  if (value != value) return std::is_same_v<Byte, int8_t> ? 0 : value;
  return fminf(fmaxf(value, -bound), bound);
}

// `holds` says that the row is whole, aligned runs, and at most kRuns for each thread.
template <class T, class Byte, int kRuns>
__global__ __launch_bounds__(kMostThreads, 2) void quantize_kernel(const __grid_constant__ QuantizeProblem problem,
                                                                   int team, int log2_teams, bool holds,
                                                                   uint32_t wave) {
  const int member = log2_teams == 0 ? threadIdx.x : threadIdx.x & (team - 1);
  const int64_t row =
      (int64_t{blockIdx.x} << log2_teams) + (log2_teams == 0 ? 0 : (threadIdx.x << log2_teams) / kSharedThreads);
  const bool exists = row < problem.rows;
  const T* x = static_cast<const T*>(problem.x.data) + row * problem.x.row_stride + member * kRun;
  Byte* out = static_cast<Byte*>(problem.out.data) + row * problem.out.row_stride + member * kRun;
  const int step = team * kRun;
  const int64_t left = exists ? problem.width - member * kRun : 0;
  const auto choose_scale = [&](float largest) {
    float& kept = static_cast<float*>(problem.scale.data)[row * problem.scale.row_stride];
    if (problem.fixed_scale) return exists ? kept : 1;
    const float scale = quantize_scale(team_largest(largest, team), problem.form.limit());
    if (exists && member == 0) kept = problem.form.stored(scale);
    return scale;
  };
  const auto widen = [&](const Vector<T, kRun>& run) {
    auto wide = Vector<float, kRun>::of([&](int i) { return run[i]; });
    if (problem.form.is_mixed) mix_run(wide.values);
    return wide;
  };
  // The first `wave` of blocks asks for its rows while the grid before it ends. The others' were asked for earlier.
  const auto prefetch = [&](int64_t rows_on) {
    if (holds && member == 0 && row + rows_on < problem.rows) {
      prefetch_bytes_to_l2(x + rows_on * problem.x.row_stride, static_cast<int>(problem.width * sizeof(T)));
    }
  };
  if (blockIdx.x < wave) prefetch(0);
  if (blockIdx.x >= wave / 2) prefetch(int64_t{wave / 2} << log2_teams);
  wait_for_prior_grid();
  let_next_grid_start();

  float largest = 0, scale = 1;
  if (holds) {
    LoadedRun<T> loaded[kRuns] = {};
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      if (i * step < static_cast<int>(left)) loaded[i] = LoadedRun<T>::from(x + i * step);
    }
    Run runs[kRuns];
    const auto for_each_run = [&](const auto& body) {
#pragma unroll
      for (int i = 0; i < kRuns; ++i) body(runs[i], i);
    };
    for_each_run([&](Run& values, int run) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = loaded[run][i];
      if (problem.form.is_mixed) mix_run(values);
#pragma unroll
      for (const float value : values) largest = greater_magnitude(largest, value);
    });
    scale = choose_scale(largest);
    // A reciprocal and one correction round as a division does, while no step leaves the range. Zeros keep their sign.
    if (__all_sync(kAllLanes, scale > 0x1p-80F && scale < 0x1p80F)) {
      const float inverse = __frcp_rn(scale);
      return for_each_run([&](Run& values, int run) {
        if (problem.fixed_scale) {
#pragma unroll
          for (float& value : values) value = clamp_to<Byte>(problem.form.limit() * scale, value);
        }
#pragma unroll
        for (float& value : values) value = fmaf(fmaf(value * inverse, scale, -value), -inverse, value * inverse);
        store_if(run * step < static_cast<int>(left), out + run * step, pack_bytes<Byte>(values, 1));
      });
    }
  } else {
#pragma unroll 2
    for (int64_t first = 0; first < problem.width && !problem.fixed_scale; first += step) {
#pragma unroll
      for (const float value : widen(Vector<T, kRun>::load(x + first, left - first)).values) {
        largest = greater_magnitude(largest, value);
      }
    }
    scale = choose_scale(largest);
  }
#pragma unroll 1
  for (int64_t first = 0; first < problem.width; first += step) {
    Vector<float, kRun> run = widen(Vector<T, kRun>::load(x + first, left - first));
#pragma unroll
    for (float& value : run.values) value = std::is_same_v<Byte, int8_t> ? quantize(value, scale) : value / scale;
    Vector<Byte, kRun>::from_word(pack_bytes<Byte>(run.values, 1)).store(out + first, left - first);
  }
}

template <class T, class Byte>
void launch_typed(const Launch& launch, const QuantizeProblem& problem) {
  const int64_t needed = ceil_div<int64_t>(problem.width, kMostRuns * kRun);
  // A block of mixed channels takes two lanes.
  int team =
      needed > kWarpSize ? static_cast<int>(lesser<int64_t>(round_up<int64_t>(needed, kWarpSize), kMostThreads)) : 2;
  while (team < lesser<int64_t>(needed, kWarpSize)) team *= 2;
  int log2_teams = 0;
  while (team <= kWarpSize && team << log2_teams < kSharedThreads) ++log2_teams;
  const int64_t blocks = ceil_div(problem.rows, int64_t{1} << log2_teams);
  if (blocks > INT32_MAX)
    throw Error(SERRATE_ERROR_UNSUPPORTED, "on a GPU, quantize takes rows for at most 2^31 - 1 blocks");
  const bool holds =
      needed <= kMostThreads &&
      (problem.width | problem.out.row_stride | reinterpret_cast<intptr_t>(problem.out.data)) % kRun == 0 &&
      (problem.x.row_stride * sizeof(T) | reinterpret_cast<uintptr_t>(problem.x.data)) % kPacketBytes == 0;
  const uint32_t wave = launch.context.processors() * (2 * kMostThreads / (team << log2_teams));
  const Grid grid{dim3(blocks), team << log2_teams};
  // Widths such as 768 leave a fourth run empty.
  if (problem.width <= (kMostRuns - 1) * kRun * team)
    return launch_kernel<quantize_kernel<T, Byte, kMostRuns - 1>>(launch, grid, problem, team, log2_teams, holds, wave);
  launch_kernel<quantize_kernel<T, Byte, kMostRuns>>(launch, grid, problem, team, log2_teams, holds, wave);
}

}  // namespace

void quantize_rows(const Launch& launch, const QuantizeProblem& problem) {
  with_narrow_float_type(problem.dtype, [&]<class T>(T) {
    problem.form.dtype == DType::kInt8 ? launch_typed<T, int8_t>(launch, problem)
                                       : launch_typed<T, Float8>(launch, problem);
  });
}

}  // namespace serrate::cuda
