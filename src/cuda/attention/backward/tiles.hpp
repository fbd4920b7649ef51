// Every tile size of attention backward, by tile width: the head size, rounded up to one that has kernels.
#pragma once

#include <type_traits>

#include "cuda/attention/common/layout.hpp"
#include "cuda/attention/common/score_kind.hpp"

namespace serrate::cuda::backward {

inline constexpr int kShortLimit = 64;  // The most queries and keys of a short sequence.
inline constexpr int kShortWarps = kShortLimit / 16;
inline constexpr int kShortWidth = 128;  // Wider heads have no short kernel.

// Calls body(width) with the first of kLeast, 2 * kLeast, ..., kMost that holds the heads, or else with kMost, as a
// compile-time constant.
template <int kLeast, int kMost, class Body>
auto with_width(const AttentionProblem& problem, Body&& body) {
  if constexpr (kLeast < kMost) {
    if (widest_head(problem) > kLeast) return with_width<2 * kLeast, kMost>(problem, body);
  }
  return body(std::integral_constant<int, kLeast>{});
}

// One step of a kernel for long sequences.
struct StepTile {
  int32_t queries;
  int32_t keys;
};

// At most 99 KiB of shared memory, which is all that sm_86 and sm_89 have.
constexpr StepTile portable_tile(int width, bool is_float32) {
  const int side = (width <= 128 ? 64 : 32) / (is_float32 ? 2 : 1);
  return {.queries = side, .keys = side};
}

// The registers of two warpgroups hold the gradients of this many keys and values.
constexpr StepTile hopper_tile(int width) { return {.queries = 64, .keys = width <= 128 ? 128 : 64}; }

// The same keys, for the portable kernel of plain scores. Two steps' queries fit the shared memory of sm_80.
constexpr StepTile plain_tile(int width, bool is_tall) {
  return {.queries = (width <= 128 ? 64 : 32) * (is_tall ? 2 : 1), .keys = hopper_tile(width).keys};
}

// Tall steps need fewer barriers, but waste more at a mask's edge. Heads of 96 and 128 have no registers for them.
constexpr bool has_tall_tile(int width) { return width == 64 || width == 256; }
inline constexpr int kLeastTallLength = 2048;

// Only narrow heads leave it room for `out`. A bias often makes rows coarse, and their sequences need delta beforehand.
constexpr bool hopper_may_find_delta(int width, ScoreKind kind) { return width <= 64 && kind < ScoreKind::kHstu; }

}  // namespace serrate::cuda::backward
