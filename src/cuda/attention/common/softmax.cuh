// The online softmax of a lane's two rows.
#pragma once

#include <cfloat>

#include "cuda/attention/common/exponents.cuh"

namespace serrate::cuda {

inline constexpr float kLn2 = 0.6931471805599453f;

__device__ __forceinline__ float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// What the sums so far must be multiplied by, before a new block is added to them.
struct Rescale {
  float factor[2];

  template <int kCount>
  __device__ __forceinline__ void apply(float (&sums)[kCount]) const {
    if (!__any_sync(kAllLanes, factor[0] != 1 || factor[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] *= factor[row_of(i)];
  }
};

// kShaped: scores arrive whole, and may be huge (a mask of the lowest float). Otherwise they are in the call's unit,
// which is folded into the one instruction before exp2.
template <class T, bool kShaped, bool kDrops = kShaped>
class OnlineSoftmax {
 public:
  using Element = T;

  OnlineSoftmax() = default;
  // Takes up a row whose KV chunks were summed elsewhere. Every lane of a quad gives the same.
  __device__ __forceinline__ OnlineSoftmax(float row_max, float total)
      : row_max_{row_max, row_max}, sum_{total / 4, total / 4} {}

  // In natural units.
  __device__ __forceinline__ float row_max(int row) const { return row_max_[row] * (kToLog2 == 1 ? kLn2 : 1); }
  __device__ __forceinline__ float total(int row) const { return quad_sum(sum_[row]); }

  __device__ __forceinline__ static auto exponent_of(const AttentionCall& call) {
    if constexpr (kShaped) {
      return WholeExponent{};
    } else {
      return ScaledExponent{call.log2_unit};
    }
  }

  // Turns a block of scores into weights.
  template <int kCount>
  __device__ __forceinline__ Rescale update(float (&scores)[kCount], const AttentionCall& call) {
    const Rescale rescale = update_row_max(scores, exponent_of(call));
    weigh(scores, unfuse_if_huge(scores, exponent_of(call)));
    return rescale;
  }

  // The first half of update().
  template <int kCount, class Exponent>
  __device__ __forceinline__ Rescale update_row_max(const float (&scores)[kCount], const Exponent& exponent) {
    Rescale rescale;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float peaks[2] = {scores[2 * row], scores[2 * row + 1]};
#pragma unroll
      for (int i = 4; i < kCount; ++i) {
        if (row_of(i) == row) peaks[i % 2] = fmaxf(peaks[i % 2], scores[i]);
      }
      rescale.factor[row] = raise_row_max(row, exponent.top(quad_max(fmaxf(peaks[0], peaks[1])), row));
    }
    return rescale;
  }

  // A fused multiply-add leaves a running maximum's rounding error in the power, where a huge one's would overflow the
  // weight or make it 0. So the scores are then scaled and rounded first, as the running maximum was.
  template <int kCount, class Exponent>
  __device__ __forceinline__ Exponent unfuse_if_huge(float (&scores)[kCount], const Exponent& exponent) const {
    if constexpr (std::is_same_v<Exponent, ScaledExponent>) {
      if (__any_sync(kAllLanes, fmaxf(fabsf(row_max_[0]), fabsf(row_max_[1])) > kHuge)) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kCount; ++i) scores[i] = exponent.top(scores[i], row_of(i));
        return {1};
      }
    } else if constexpr (std::is_same_v<Exponent, AffineExponent>) {
      if (__any_sync(kAllLanes, fmaxf(fabsf(row_max_[0]), fabsf(row_max_[1])) > Exponent::kLarge)) [[unlikely]] {
#pragma unroll
        for (int i = 0; i < kCount; ++i) scores[i] = exponent.top(scores[i], row_of(i)) - row_max_[row_of(i)];
        return {1, {row_max_[0], row_max_[1]}};
      }
    }
    return exponent;
  }

  // True only if none of this lane's scores would raise a running maximum, or comes near a huge one. That takes a third
  // of the instructions.
  template <int kCount, class Exponent>
  __device__ __forceinline__ bool row_max_holds(const float (&scores)[kCount], const Exponent& exponent) const {
    const auto holds = [&](int row) {
      return exponent.top(upper_bound(scores, row), row) <= fmaf(row_max_[row], 1 - 8 / kHuge, kLag);
    };
    return holds(0) & holds(1);
  }

  // The second half of update().
  template <int kCount, class Exponent>
  __device__ __forceinline__ void weigh(float (&scores)[kCount], const Exponent& exponent) {
    float sums[2][2];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = exp2_fast(exponent(scores[i], i, row_max_[row_of(i)]));
      sums[row_of(i)][i % 2] = i < 4 ? scores[i] : sums[row_of(i)][i % 2] + scores[i];
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) sum_[row] += sums[row][0] + sums[row][1];
  }

  // Keeps the compiler from putting off the additions.
  __device__ __forceinline__ void pin_sums() { asm volatile("" : "+f"(sum_[0]), "+f"(sum_[1])::"memory"); }

  // Writes a row's log-sum-exp if it is wanted, and returns what its weighted sum must be multiplied by.
  __device__ __forceinline__ float finish(const AttentionProblem& problem, const LaneRows& rows, int64_t first_query,
                                          int row) const {
    float total = quad_sum(sum_[row]);
    float peak = row_max(row);
    float share = 1;
    if (const ScoreTerm& sinks = problem.sinks) {
      const float sink = load_as_float<T>(sinks.data, sinks.dtype, rows.head_of(row) * sinks.head_stride);
      const float top = fmaxf(peak, sink);
      share = exp2_fast((peak - top) * kLog2E);
      total = total * share + exp2_fast((sink - top) * kLog2E);
      peak = top;
    }
    if (problem.lse.data != nullptr && lane_column() == 0 && rows.query[row] < rows.queries) {
      static_cast<float*>(
          problem.lse.data)[problem.lse.offset(rows.sequence, first_query + rows.query[row], rows.head_of(row))] =
          peak + (std::is_same_v<T, float> ? logf(total) : __logf(total));
    }
    if (total == 0) return 0;
    if constexpr (kDrops) share *= static_cast<float>(problem.dropout.scale);
    return std::is_same_v<T, float> ? share / total : __fdividef(share, total);
  }

 protected:
  // Returns what the row's sums must be multiplied by.
  __device__ __forceinline__ float raise_row_max(int row, float peak) {
    const float row_max = peak > row_max_[row] + kLag ? peak : row_max_[row];
    const float factor = exp2_fast((row_max_[row] - row_max) * kToLog2);
    row_max_[row] = row_max;
    sum_[row] = __fmul_rn(sum_[row], factor);
    return factor;
  }

  static constexpr float kToLog2 = kShaped ? kLog2E : 1;
  // The running maximum may lag the true maximum by a factor of 16, so that it, and the sums, seldom change.
  static constexpr float kLag = std::is_same_v<T, float> ? 0 : 4 / kToLog2;

  float row_max_[2] = {-FLT_MAX, -FLT_MAX};  // Finite, so that a row of -inf needs no special case.
  float sum_[2] = {};                        // This lane's share.
};

}  // namespace serrate::cuda
