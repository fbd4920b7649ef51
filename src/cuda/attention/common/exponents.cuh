// Ways to get from a score to the power of two that is its weight. Each has
//   top(score, row)      the most that it can come to, in the units of the running maximum; it rises with the score
//   (score, i, row_max)  the power for scores[i]
// Work that is folded in here runs while the warp waits for exp2, which makes it nearly free.
#pragma once

#include "cuda/attention/common/score_mod.cuh"

namespace serrate::cuda {

inline constexpr float kLog2E = 1.4426950408889634f;
// Above this, the rounding of a running maximum to float32 changes a weight by more than a fifth.
inline constexpr float kHuge = 0x1p22f;

// Whole scores may be huge, as under a mask of the lowest float. Their running maxima are in natural units.
struct WholeExponent {
  __device__ __forceinline__ float top(float score, int) const { return score; }
  __device__ __forceinline__ float operator()(float score, int, float row_max) const {
    return (score - row_max) * kLog2E;
  }
};

// The same in one instruction, for scores that become whole by a factor and an offset.
struct AffineExponent {
  static constexpr float kLarge = 64;  // Up to here, an offset or a running maximum may be rounded in the power.

  float unit = 1;
  float offset[2] = {};

  __device__ __forceinline__ float top(float score, int row) const { return fmaf(score, unit, offset[row]); }
  __device__ __forceinline__ float operator()(float score, int i, float row_max) const {
    return fmaf(score, unit * kLog2E, (offset[row_of(i)] - row_max) * kLog2E);
  }
};

struct ScaledExponent {
  float unit;

  __device__ __forceinline__ float top(float score, int) const { return __fmul_rn(score, unit); }
  __device__ __forceinline__ float operator()(float score, int, float row_max) const {
    return fmaf(score, unit, -row_max);
  }
};

// A soft cap of dot products that are within the series' reach, or -inf.
struct SoftCapExponent {
  CapSeries series;

  // For scores that went through tanh already. With no last term at all, -inf would give NaN.
  __device__ __forceinline__ static SoftCapExponent scaled(float unit) { return {{unit, 0, 0x1p-100f}}; }

  __device__ __forceinline__ float gain(float score) const {
    const float square = score * score;
    return fmaf(fmaf(square, series.quintic, series.cubic), square, series.linear);
  }
  __device__ __forceinline__ float top(float score, int) const { return __fmul_rn(score, gain(score)); }
  __device__ __forceinline__ float operator()(float score, int, float row_max) const {
    return fmaf(score, gain(score), -row_max);
  }
};

// The same, an instruction shorter, within the series' near reach. It cannot take -inf.
struct NearlyLinearExponent {
  CapSeries series;

  __device__ __forceinline__ float operator()(float score, int, float row_max) const {
    return fmaf(score, fmaf(score * score, series.near_cubic, series.linear), -row_max);
  }
};

// ALiBi over keys that all lie on one side of the lane's rows, where it is a straight line. It must only lower scores.
struct AlibiExponent {
  float unit;
  float step;      // From one key to the next.
  float start[2];  // At the lane's first key.
  float rise;      // From there to its nearest.

  // With a margin for the rounding of a huge start, which is negative.
  __device__ __forceinline__ float top(float score, int row) const {
    return fmaf(score, unit, fmaf(start[row], 1 - 16 / kHuge, rise));
  }
  __device__ __forceinline__ float operator()(float score, int i, float row_max) const {
    return fmaf(step, static_cast<float>(column_of(i)), fmaf(score, unit, start[row_of(i)] - row_max));
  }
};

// The greatest of 0 and this lane's scores in a row. Positive floats are ordered as their bits are, and Hopper takes
// the maximum of three integers at once.
template <int kCount>
__device__ __forceinline__ float upper_bound(const float (&scores)[kCount], int row) {
  int bounds[2] = {};
#pragma unroll
  for (int i = 2 * row; i < kCount; i += 4) {
    int& bound = bounds[kCount > 32 ? i / 4 % 2 : 0];
    bound = __vimax3_s32(bound, __float_as_int(scores[i]), __float_as_int(scores[i + 1]));
  }
  return __int_as_float(kCount > 32 ? max(bounds[0], bounds[1]) : bounds[0]);
}

// Whether all of this lane's scores are smaller than `reach` in size.
template <int kCount>
__device__ __forceinline__ bool is_within(const float (&scores)[kCount], float reach) {
  uint32_t lowest[2] = {};  // As unsigned words, negative floats grow with their size, above all positive ones.
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    lowest[row_of(i)] = __vimax3_u32(lowest[row_of(i)], __float_as_uint(scores[i]), __float_as_uint(scores[i + 1]));
  }
  return (upper_bound(scores, 0) < reach) & (upper_bound(scores, 1) < reach) &
         (__uint_as_float(max(lowest[0], lowest[1])) > -reach);
}

}  // namespace serrate::cuda
