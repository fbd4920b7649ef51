// The norm that comes before a product with few rows. Every block works out its own rows, a warp to each, which takes
// less time than waiting for a kernel that does it once.
#pragma once

#include "core/math/overflow_unit.hpp"
#include "core/problems/fused_product.hpp"
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/runs.cuh"

namespace serrate::cuda {

// A lane holds kRuns runs of a row.
template <class T, int kRuns, int kRows>
struct NormedRows {
  static constexpr int kWidth = kRuns * kRun * kWarpSize;

  alignas(kPacketBytes) float scale[kWidth], bias[kWidth];
  // Two rows that a quarter of a warp reads lie in different banks.
  uint4 rows[kRows][kWidth / kRun + 4];

  // By the whole block, which must then wait for itself.
  template <int kThreads>
  __device__ __forceinline__ void load_parameters(const FusedNorm& norm, int width) {
    constexpr int kEach = ceil_div(kWidth, kThreads);
    float2 values[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int column = min(static_cast<int>(threadIdx.x) + i * kThreads, width - 1);
      values[i] = {float_at(norm.scale, column), float_at(norm.bias, column)};
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (threadIdx.x + i * kThreads >= kWidth) break;
      scale[threadIdx.x + i * kThreads] = norm.scale ? values[i].x : 1;
      bias[threadIdx.x + i * kThreads] = values[i].y;
    }
  }

  // One warp's row. All that needs no data is worked out before the wait for it.
  class Row {
   public:
    __device__ __forceinline__ Row(const FusedProduct& fused, int64_t row, bool stores) : norm_(fused.norm) {
      const int size = norm_.dtype == DType::kFloat32 ? 4 : 2, first = lane_index() * kRun;
      const auto place = [&](const auto& matrix, int bytes) {
        return settled(static_cast<char*>(const_cast<void*>(matrix.data)) + (row * matrix.row_stride + first) * bytes);
      };
      x_ = place(norm_.x, size);
      residual_ = place(norm_.residual, size);
      sum_ = place(norm_.sum, size);
      out_ = place(fused.product.x, sizeof(T));
      left_ = static_cast<int>(fused.product.depth) - first;
      share_ = __fdividef(1, static_cast<float>(static_cast<int>(fused.product.depth)));
      stores_ = stores;
    }

    // Into `place`, and into global memory too if the warp stores.
    __device__ __forceinline__ void normalize(NormedRows& shared, int place) const {
      Run values[kRuns];
      with_float_or<T>(norm_.dtype, [&](auto type) { add_terms(type, values); });
      // No value is further than the root of the width from the mean, in deviations. So moments about one lose little.
      const float pivot = norm_.is_rms ? 0 : __shfl_sync(kAllLanes, values[0][0], 0);
#pragma unroll
      for (int i = 0; i < kRuns * kRun; ++i) values[i / kRun][i % kRun] -= holds(i / kRun) ? pivot : 0;
      float epsilon = norm_.epsilon;
      float2 moments = moments_of(values);
      if (moments.y == INFINITY) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kRuns * kRun; ++i) values[i / kRun][i % kRun] *= kOverflowUnit<float>;
        moments = moments_of(values);
        epsilon = 0;
      }
      const float mean = norm_.is_rms ? 0 : moments.x;
      const float factor = rsqrtf(fmaf(-mean, mean, moments.y) + epsilon), shift = -mean * factor;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const int index = run * kWarpSize + lane_index();
        const auto scales = reinterpret_cast<const Vector<float, kRun>*>(shared.scale)[index];
        const auto biases = reinterpret_cast<const Vector<float, kRun>*>(shared.bias)[index];
        const auto result = Vector<T, kRun>::of(
            [&](int i) { return fmaf(fmaf(values[run][i], factor, shift), scales.values[i], biases.values[i]); });
        shared.rows[place][index] = result.word();
        store_if(stores_ && holds(run), out_ + run * kStep * sizeof(T), result.word());
      }
    }

   private:
    static constexpr int kStep = kRun * kWarpSize;

    __device__ __forceinline__ bool holds(int run) const { return run * kStep < left_; }

    template <class Element>
    __device__ __forceinline__ void add_terms(Element, Run (&values)[kRuns]) const {
      LoadedRun<Element> x[kRuns] = {}, residual[kRuns] = {};
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        if (holds(run)) x[run] = LoadedRun<Element>::from(reinterpret_cast<Element*>(x_) + run * kStep);
        if (holds(run) && norm_.residual.row_stride != 0) {
          residual[run] = LoadedRun<Element>::from(reinterpret_cast<Element*>(residual_) + run * kStep);
        }
      }
#pragma unroll
      for (int i = 0; i < kRuns * kRun; ++i) values[i / kRun][i % kRun] = x[i / kRun][i % kRun] + residual[i / kRun][i % kRun];
      if (!stores_ || norm_.sum.row_stride == 0) return;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) store_if(holds(run), reinterpret_cast<Element*>(sum_) + run * kStep, values[run]);
    }

    // The means of the values and of their squares.
    __device__ __forceinline__ float2 moments_of(const Run (&values)[kRuns]) const {
      float2 sums[2] = {};
#pragma unroll
      for (int i = 0; i < kRuns * kRun; ++i) {
        const float value = values[i / kRun][i % kRun];
        sums[i % 2] = {sums[i % 2].x + value, fmaf(value, value, sums[i % 2].y)};
      }
      float2 sum = {sums[0].x + sums[1].x, sums[0].y + sums[1].y};
#pragma unroll
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        sum = {sum.x + __shfl_xor_sync(kAllLanes, sum.x, distance), sum.y + __shfl_xor_sync(kAllLanes, sum.y, distance)};
      }
      return {sum.x * share_, sum.y * share_};
    }

    const FusedNorm& norm_;
    char *x_, *residual_, *sum_, *out_;
    int left_;  // The columns from the lane's first on.
    float share_;
    bool stores_;
  };
};

}  // namespace serrate::cuda
