// From dot products to weights and their gradients, with every option, for the kernels that use mma.sync.
#pragma once

#include "core/math/attention_dropout.hpp"
#include "cuda/attention/backward/gradient_rows.cuh"
#include "cuda/attention/backward/row_statistics.cuh"
#include "cuda/attention/common/hstu.cuh"
#include "cuda/attention/common/mask.cuh"

namespace serrate::cuda::backward {

// A warp's strip of 16 queries by 2 * kCount keys. The names are those of core/problems/attention_backward.hpp.
// Without kOptions the call must not shape its scores, and it drops weights exactly if kDrops.
template <class T, int kCount, bool kOptions = true, bool kDrops = false>
struct ScoreStrip {
  float weights[kCount] = {};    // Q K^T, then P * M.
  float gradients[kCount] = {};  // dO V^T, then dS, and after apply_cap() dZ / scale.
  float slopes[kCount] = {};     // Of the cap.

  // A mask costs as much as a patch of its draws, so a caller with the registers passes the head's.
  __device__ __forceinline__ void differentiate(const BackwardCall& call, const LaneRows& rows, int first_key,
                                                const RowTerms (&terms)[2], const AttentionMask* kept_mask = nullptr) {
    const AttentionProblem& problem = call.problem.forward;
    if (kOptions && call.shapes_scores) {
      if (has_soft_cap(problem)) cap_derivatives<T>(slopes, weights, problem);
      shape_scores<T>(weights, call.listing, rows, first_key);
    }
    const float factor = pending_scale(call) * Base<T>::kLogOfE;
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      weights[i] = fmaf(weights[i] - terms[row_of(i)].shift, factor, -terms[row_of(i)].lse);
    mask_scores(weights, problem, rows, first_key);
#pragma unroll
    for (int i = 0; i < kCount; ++i) weights[i] = Base<T>::power(weights[i]);
    if (drops(call)) {
      const AttentionMask mask = kept_mask != nullptr ? *kept_mask : mask_of(call, rows);
      return drop(problem.dropout, mask, rows, first_key, [&](int i, float kept) {
        gradients[i] = weights[i] * (gradients[i] - terms[row_of(i)].delta);
        weights[i] *= kept;
      });
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) gradients[i] = weights[i] * (gradients[i] - terms[row_of(i)].delta);
  }

  // HSTU's, from half scores. The weights still lack out_scale, and the gradients that and the scale.
  __device__ __forceinline__ void differentiate_silu() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Silu<T> silu(weights[i]);
      weights[i] = silu.weight;
      gradients[i] *= silu.slope;
    }
  }

  // In place of differentiate(), whose scores and gradients of weights these are, to the bit.
  __device__ __forceinline__ void add_to(RowSums<T> (&sums)[2], const BackwardCall& call, const LaneRows& rows,
                                         int first_key) {
    const AttentionProblem& problem = call.problem.forward;
    if (kOptions && call.shapes_scores) shape_scores<T>(weights, call.listing, rows, first_key);
    mask_scores(weights, problem, rows, first_key);
    if (drops(call)) drop(problem.dropout, mask_of(call, rows), rows, first_key, [](int, float) {});
    float peaks[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < kCount; ++i) peaks[row_of(i)] = fmaxf(peaks[row_of(i)], weights[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) sums[row].raise_peak(call, peaks[row]);
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[row_of(i)].add(call, weights[i], gradients[i]);
  }

  __device__ __forceinline__ void apply_cap(const AttentionProblem& problem) {
    if (kOptions && has_soft_cap(problem)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) gradients[i] *= slopes[i];
    }
  }

 private:
  __device__ __forceinline__ static bool drops(const BackwardCall& call) { return kOptions ? call.drops : kDrops; }
  __device__ __forceinline__ static AttentionMask mask_of(const BackwardCall& call, const LaneRows& rows) {
    return {call.problem.forward.dropout, rows.sequence, rows.head};
  }

  // Multiplies each gradient by its element of M, and then calls visit(i, that element).
  template <class Visit>
  __device__ __forceinline__ void drop(const Dropout& dropout, const AttentionMask& mask, const LaneRows& rows,
                                       int first_key, Visit&& visit) {
    const auto scale = static_cast<float>(dropout.scale);
#pragma unroll
    for (int patch = 0; patch < kCount / 8; ++patch) {
      const RandomBlock draws = mask.draws(rows.query[0], first_key + 16 * patch + lane_column());
#pragma unroll
      for (int i = 8 * patch; i < 8 * patch + 8; ++i) {
        const float kept = mask.keeps(draws, i % 8) ? scale : 0;
        gradients[i] = __fmul_rn(gradients[i], kept);
        visit(i, kept);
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
