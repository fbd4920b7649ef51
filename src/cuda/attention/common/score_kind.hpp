// Which change to the scores a call's kernels are built for.
#pragma once

#include <numbers>

#include "core/problems/attention.hpp"

namespace serrate::cuda {

// The Hopper kernel has a policy for each. The others tell fewer of them apart.
enum class ScoreKind {
  kPlain,     // A positive scale and a mask.
  kSoftCap,   // Also a soft cap.
  kAlibi,     // Or ALiBi.
  kRelative,  // Or a relative bias.
  kDropout,   // Or dropout, at a rate of at most a half.
  kHstu,      // SiLU in place of the softmax, under HSTU's mask.
  kHstuBias,  // The same, with one or both of its biases.
  kMask,      // Or a bool bias.
  kBias,      // Or an aligned bias.
  kGeneral,   // Anything: the scale is multiplied in before the softmax.
};

constexpr bool is_hstu(ScoreKind kind) { return kind == ScoreKind::kHstu || kind == ScoreKind::kHstuBias; }

SERRATE_HOST_DEVICE bool has_soft_cap(const AttentionProblem& problem) { return problem.softcap > 0; }

// What 1 is worth in a dot product, or after the soft cap's tanh.
SERRATE_HOST_DEVICE float score_unit(const AttentionProblem& problem) {
  return has_soft_cap(problem) ? problem.softcap : problem.scale;
}

// Whether scores take more than a positive scale and a mask, or weights take dropout.
inline bool shapes_scores(const AttentionProblem& problem) {
  return has_soft_cap(problem) || !(problem.scale > 0) || problem.alibi_slopes || problem.bias || problem.block_bias ||
         problem.relative_bias || problem.disentangled || problem.dropout;
}

// A soft cap for small dot products s, as a power of two: s * (linear + cubic * s^2 + quintic * s^4). Within `reach` it
// is as exact as the hardware's tanh, and it leaves that unit to exp2.
struct CapSeries {
  float linear = 0;
  float cubic = 0;
  float quintic = 0;
  float reach = 0;
  float near_cubic = 0;  // Takes the place of the last two terms within `near_reach`.
  float near_reach = 0;
};

// Whether its powers and quotients stay well within float32.
inline bool is_moderate(float factor) { return factor > 0x1p-20f && factor < 0x1p20f; }

// The coefficients give the least relative error in tanh(x) within each reach: 1.9e-4, and 9e-5 or 3.7e-4.
inline CapSeries fit_cap_series(const AttentionProblem& problem) {
  const float inner = problem.scale / problem.softcap;
  const float linear = problem.scale * std::numbers::log2e_v<float>;
  const float cubic = linear * inner * inner;
  const bool is_float16 = problem.dtype == DType::kFloat16;
  return {.linear = linear,
          .cubic = -0.329044f * cubic,
          .quintic = 0.103184f * cubic * inner * inner,
          .reach = 0.7f / inner,
          .near_cubic = (is_float16 ? -0.32657f : -0.31962f) * cubic,
          .near_reach = (is_float16 ? 0.25f : 0.36f) / inner};
}

inline ScoreKind choose_score_kind(const AttentionProblem& problem, bool bias_is_aligned) {
  using enum ScoreKind;
  if (problem.hstu) return problem.relative_bias || problem.hstu.time_bias ? kHstuBias : kHstu;
  if (!shapes_scores(problem)) return kPlain;
  const int options = int{has_soft_cap(problem)} + int{bool{problem.alibi_slopes}} + int{bool{problem.relative_bias}} +
                      int{bool{problem.dropout}} + int{bool{problem.bias}};
  if (options > 1 || !(problem.scale > 0) || problem.block_bias || problem.disentangled) return kGeneral;
  if (has_soft_cap(problem)) {
    return is_moderate(problem.softcap) && is_moderate(problem.scale / problem.softcap) ? kSoftCap : kGeneral;
  }
  if (!is_moderate(problem.scale)) return kGeneral;
  // Its blocks of keys run in an order that the loader of pages does not know.
  if (problem.alibi_slopes) return problem.cache.pages ? kGeneral : kAlibi;
  if (problem.relative_bias) return problem.relative_bias.column_stride == 1 ? kRelative : kGeneral;
  if (problem.bias.dtype == DType::kBool) return kMask;
  // Whether a bias is aligned depends on the batch, and the two kinds round differently.
  if (problem.bias) return bias_is_aligned && !problem.batch_invariant ? kBias : kGeneral;
  const uint32_t threshold = problem.dropout.threshold;
  return threshold != 0 && threshold <= Dropout::kDrawRange / 2 ? kDropout : kGeneral;
}

}  // namespace serrate::cuda
