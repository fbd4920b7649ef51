// Dropout on a block of the forward pass's weights.
#pragma once

#include "core/math/attention_dropout.hpp"
#include "cuda/attention/common/accumulator.cuh"

namespace serrate::cuda {

// Where a row's first block of keys starts. Under dropout, blocks are whole tiles of the mask.
template <bool kShaped>
__device__ __forceinline__ KeyRange in_mask_tiles(const AttentionProblem& problem, KeyRange keys) {
  if (kShaped && problem.dropout.threshold != 0) keys.begin &= -AttentionMask::kTile;
  return keys;
}

// Zeroes the weights that dropout drops, after they were summed. OnlineSoftmax::finish() scales the others.
template <int kCount>
__device__ __forceinline__ void drop_weights(float (&weights)[kCount], const AttentionMask& mask, int query,
                                             int first_key) {
#pragma unroll
  for (int first = 0; first < kCount; first += 8) {
    const RandomBlock draws = mask.draws(query, first_key + lane_column() + column_of(first));
#pragma unroll
    for (int i = 0; i < 8; ++i) weights[first + i] = mask.keeps(draws, i) ? weights[first + i] : 0;
  }
}

// Sets the halves of a word whose draws drop their weights, and clears the others. The rate is at most a half.
__device__ __forceinline__ uint32_t dropped_halves(uint32_t draws, const AttentionMask& mask) {
  constexpr uint32_t kBoth = 0x10001;
  return __viaddmax_s16x2(__vminu2(draws, mask.threshold() * kBoth), (Dropout::kDrawRange - mask.threshold()) * kBoth,
                          ~0U);
}

// At such rates, drop_weights() for packed pairs of weights takes two thirds of the instructions.
template <int kWords>
__device__ __forceinline__ void drop_weights(uint32_t (&pairs)[kWords], const AttentionMask& mask, int query,
                                             int first_key) {
#pragma unroll
  for (int first = 0; first < kWords; first += 4) {
    const RandomBlock draws = mask.draws(query, first_key + lane_column() + column_of(2 * first));
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[first + i] &= ~dropped_halves(draws.words[i], mask);
  }
}

// The first form, for a call that may have no dropout.
template <int kCount>
__device__ __forceinline__ void drop_weights(float (&weights)[kCount], const AttentionProblem& problem,
                                             const LaneRows& rows, int first_key) {
  if (problem.dropout.threshold == 0) return;
  drop_weights(weights, AttentionMask(problem.dropout, rows.sequence, rows.head), rows.query[0], first_key);
}

}  // namespace serrate::cuda
