// From dot products to weights and their gradients, with every option, for the kernels that use mma.sync.
#pragma once

#include "core/attention_dropout.hpp"
#include "cuda/attention_backward/gradient_rows.cuh"

namespace serrate::cuda::backward {

// A warp's strip of 16 queries by 2 * kCount keys. The names are those of core/problems/attention_backward.hpp.
template <class T, int kCount>
struct ScoreStrip {
  float weights[kCount] = {};    // Q K^T, then P * M.
  float gradients[kCount] = {};  // dO V^T, then dS, and after apply_cap() dZ / scale.
  float slopes[kCount] = {};     // Of the cap.

  __device__ __forceinline__ void differentiate(const BackwardCall& call, const LaneRows& rows, int first_key,
                                                const RowTerms (&terms)[2]) {
    const AttentionProblem& problem = call.problem.forward;
    float factor = problem.scale;
    if (call.shapes_scores) {
      if (problem.softcap > 0) find_slopes(problem);
      shape_scores<T>(weights, call.listing, rows, first_key);
      factor = 1;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) weights[i] = fmaf(weights[i], factor, -terms[row_of(i)].lse);
    mask_scores(weights, problem, rows, first_key);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      weights[i] = std::is_same_v<T, float> ? expf(weights[i]) : exp2_fast(weights[i] * kLog2E);
    if (call.drops) return drop(problem.dropout, rows, first_key, terms);
#pragma unroll
    for (int i = 0; i < kCount; ++i) gradients[i] = weights[i] * (gradients[i] - terms[row_of(i)].delta);
  }

  __device__ __forceinline__ void apply_cap(const AttentionProblem& problem) {
    if (!(problem.softcap > 0)) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) gradients[i] *= slopes[i];
  }

 private:
  __device__ __forceinline__ void find_slopes(const AttentionProblem& problem) {
    const float inner = __fdividef(problem.scale, problem.softcap);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float capped = tanh_for<T>(weights[i] * inner);
      slopes[i] = fmaf(-capped, capped, 1);
    }
  }

  __device__ __forceinline__ void drop(const Dropout& dropout, const LaneRows& rows, int first_key,
                                       const RowTerms (&terms)[2]) {
    const AttentionMask mask(dropout, rows.sequence, rows.head);
    const auto scale = static_cast<float>(dropout.scale);
#pragma unroll
    for (int patch = 0; patch < kCount / 8; ++patch) {
      const RandomBlock draws = mask.draws(rows.query[0], first_key + 16 * patch + lane_column());
#pragma unroll
      for (int i = 8 * patch; i < 8 * patch + 8; ++i) {
        const float kept = mask.keeps(draws, i % 8) ? scale : 0;
        gradients[i] = weights[i] * fmaf(kept, gradients[i], -terms[row_of(i)].delta);
        weights[i] *= kept;
      }
    }
  }
};

// For a warp whose strip starts at `query`.
__device__ __forceinline__ LaneRows strip_rows(const WorkEntry& entry, int head, int query) {
  const int own = query + lane_index() / 4;
  return {entry.sequence, head, {own, own + 8}, entry.queries, entry.keys};
}

}  // namespace serrate::cuda::backward
