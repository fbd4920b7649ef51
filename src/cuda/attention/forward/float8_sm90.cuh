// The Hopper kernel's policies for FP8: the scales, and weights that are FP8 themselves.
#pragma once

#include "cuda/attention/forward/float8_tiles_sm90.cuh"
#include "cuda/attention/forward/score_mod_sm90.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

// Another policy for the scores, after the scales of the queries and the keys.
template <class Policy>
class ScaledScores : public Policy {
 public:
  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position& at) {
    Policy::begin_q_tile(at);
    scales_[0] = scales_[1] = at.call.problem.cache.dot_scale(at.rows().head, at.posted().kv_head);
  }

  __device__ __forceinline__ void scale_rows(float first, float second) {
    scales_[0] *= first;
    scales_[1] *= second;
  }

  // Once the scales are known. Plain scores take a usual one within their exponent.
  template <class Position>
  __device__ __forceinline__ void fold_scales(const Position& at) {
    const float unit = scales_[0] * at.call.log2_unit;
    is_folded_ = kIsPlain && __all_sync(kAllLanes, unit > 0x1p-60F && unit < 0x1p60F && scales_[0] == scales_[1]);
    if (is_folded_) scales_[0] = unit;
  }

  template <int kCount, class Position>
  __device__ __forceinline__ auto begin_block(float (&scores)[kCount], const Position& at) {
    if constexpr (kIsPlain) {
      if (is_folded_) return ScaledExponent{scales_[0]};
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) scores[i] *= scales_[Position::kScalesRows ? row_of(i) : 0];
    return Policy::begin_block(scores, at);
  }

 private:
  static constexpr bool kIsPlain = std::is_same_v<Policy, PlainScores>;

  float scales_[2];
  bool is_folded_;
};

// Another RowState, and then the values' scale.
template <class RowState>
struct ScaledRows {
  using Element = typename RowState::Element;
  const RowState& state;
  float scale;

  __device__ __forceinline__ float finish(const AttentionProblem& problem, const LaneRows& rows, int64_t first_query,
                                          int row) const {
    return state.finish(problem, rows, first_query, row) * scale;
  }
};

// The FP8 tensor cores keep about 14 bits of a sum. So they sum one block of keys, which is then added in float32.
template <int kCount>
struct BlockSums {
  static constexpr int kTotals = kCount - kRowsOfOnes / 2;  // Where each row has its sum of weights, twice.

  float sums[kCount];
  float factors[2];  // From the block's weights to the running maxima.

  // One row's part of 16 columns.
  __device__ __forceinline__ void add_to(float (&all)[kCount], int first, int row, float factor) const {
#pragma unroll
    for (int i = first; i < first + 8; ++i) {
      if (row_of(i) == row && (i < kTotals || (i < kCount && i % 2 == 0))) all[i] = fmaf(sums[i], factor, all[i]);
    }
  }

  __device__ __forceinline__ void add_to(float (&all)[kCount], int first = 0) const {
#pragma unroll
    for (int i = first; i < kCount; i += 8) {
      add_to(all, i, 0, factors[0]);
      add_to(all, i, 1, factors[1]);
    }
  }

  __device__ __forceinline__ static void clear(float (&all)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) all[i] = 0;
  }
};

// As SoftmaxWeighting. e4m3 has little range, so a row's greatest weight in each block is 256, whatever came before.
template <class T>
class Float8Weighting : public OnlineSoftmax<T, false> {
 public:
  template <class Block>
  __device__ __forceinline__ void first_block(Block& block) {
    const float unit = shape(block);
    Peaks peaks;
    take_slow_path(block.scores, unit, peaks);
    make_weights<false>(block, unit, peaks);
    block.advance_block();
  }

  template <class Block, class Wait, class Correct>
  __device__ __forceinline__ void next_block(Block& block, bool is_first, Wait&& wait, Correct&& correct) {
    const float unit = shape(block);
    Peaks peaks{{upper_bound(block.scores, 0), upper_bound(block.scores, 1)}};
    bool holds = !is_first;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float peak = quad_max(peaks.offsets[row]) * unit;
      peaks.offsets[row] = kTopPower - peak;
      peaks.powers[row] = -peaks.offsets[row] - this->row_max_[row];
      holds &= (peak > 0) & (peak <= fminf(this->row_max_[row] + this->kLag, kLarge));
    }
    const bool is_slow = !__all_sync(kAllLanes, holds);
    Rescale rescale;
    if (is_slow) rescale = take_slow_path(block.scores, unit, peaks);
    wait();  // The warps of a warpgroup must wait at the same instruction.
    if (!is_slow) [[likely]] {
      make_weights<true>(block, unit, peaks);
    } else {
      block.block_sums.add_to(block.sums);
      correct(rescale);
      make_weights<false>(block, unit, peaks);
    }
    block.advance_block();
    __syncwarp();  // Without one end to the loop, ptxas takes its counters out of the uniform registers.
  }

  template <int kCount>
  __device__ __forceinline__ Float8Weighting with_totals(const float (&sums)[kCount]) const {
    Float8Weighting whole = *this;
#pragma unroll
    for (int row = 0; row < 2; ++row) whole.sum_[row] = sums[BlockSums<kCount>::kTotals + 2 * row] / 4;
    return whole;
  }

 private:
  static constexpr float kTopPower = 8;
  static constexpr float kLarge = 0x1p16F;  // Beyond this, a peak's rounding would move the weights.

  struct Peaks {
    float offsets[2];  // What is added to each row's exponents.
    float powers[2];   // From its weights to the running maximum.
  };

  template <class Block>
  __device__ __forceinline__ static float shape(Block& block) {
    const float unit = block.score_mod.begin_block(block.scores, block.at).unit;
    block.mask.apply(block.scores, block.at);
    return unit;
  }

  // With kAddsSums, the block before is added while the exponentials wait for their unit.
  template <bool kAddsSums, class Block>
  __device__ __forceinline__ static void make_weights(Block& block, float unit, const Peaks& peaks) {
    const auto weight = [&](int i) { return exp2_fast(fmaf(block.scores[i], unit, peaks.offsets[row_of(i)])); };
    constexpr int kWords = std::extent_v<decltype(block.weights)>;
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const int row = word % 2, first = word / 2 * 8, i = first + 2 * row;
      const float lead = weight(i);
      block.weights[word] = narrow_to_float8(lead, weight(i + 1), weight(i + 4), weight(i + 5));
      // Unless they depend on a weight, ptxas puts all of these sums first.
      if (kAddsSums) block.block_sums.add_to(block.sums, first, row, fmaf(lead, 0, block.block_sums.factors[row]));
    }
    if (kAddsSums) block.block_sums.add_to(block.sums, 4 * kWords);
    pin(block.weights);
#pragma unroll
    for (int row = 0; row < 2; ++row) block.block_sums.factors[row] = exp2_fast(peaks.powers[row]);
  }

  // For rows with no positive score, a new maximum, or a huge one.
  template <int kCount>
  __device__ __forceinline__ Rescale take_slow_path(float (&scores)[kCount], float unit, Peaks& peaks) {
    Rescale rescale;
    float tops[2] = {-FLT_MAX, -FLT_MAX};
#pragma unroll
    for (int i = 0; i < kCount; ++i) tops[row_of(i)] = fmaxf(tops[row_of(i)], scores[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      tops[row] = quad_max(tops[row]);
      const bool is_hidden = tops[row] == -FLT_MAX;
      const float peak = is_hidden ? -FLT_MAX : __fmul_rn(tops[row], unit);
      rescale.factor[row] = this->raise_row_max(row, peak);
      peaks.powers[row] = peak - this->row_max_[row] - kTopPower;
      const bool is_huge = !is_hidden && fabsf(peak) > kLarge;
      peaks.offsets[row] = is_huge ? kTopPower : kTopPower - peak;
      if (!is_huge) tops[row] = 0;
    }
    if (__any_sync(kAllLanes, tops[0] != 0 || tops[1] != 0)) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] -= tops[row_of(i)];
    }
    return rescale;
  }
};

}  // namespace serrate::cuda
