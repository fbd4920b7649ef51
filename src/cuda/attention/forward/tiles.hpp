// Every tile size of attention forward, by tile width: the head size, rounded up to one that has kernels.
#pragma once

#include <type_traits>

#include "cuda/attention/common/work.hpp"

namespace serrate::cuda {

inline int tile_width(const AttentionProblem& problem) {
  const int dim = greater(problem.head_dim, problem.value_dim);
  if (dim > 128) return 256;
  const int width = round_up(dim, 32);
  return width == 96 && problem.dtype == DType::kFloat32 ? 128 : width;
}

template <class Body>
void with_width(int width, Body&& body) {
  if (width == 32) body(std::integral_constant<int, 32>{});
  if (width == 64) body(std::integral_constant<int, 64>{});
  if (width == 96) body(std::integral_constant<int, 96>{});
  if (width == 128) body(std::integral_constant<int, 128>{});
  if (width == 256) body(std::integral_constant<int, 256>{});
}

// Calls body(width, shaped) with both as compile-time constants.
template <class Body>
void with_tile_kind(int width, bool shaped, Body&& body) {
  with_width(width,
             [&](auto constant) { shaped ? body(constant, std::true_type{}) : body(constant, std::false_type{}); });
}

// The same, for body(width, kind).
template <class Body>
void with_tile_kind(int width, ScoreKind kind, Body&& body) {
  with_width(width, [&](auto constant) {
    if (kind == ScoreKind::kPlain) body(constant, std::integral_constant<ScoreKind, ScoreKind::kPlain>{});
    if (kind == ScoreKind::kCapped) body(constant, std::integral_constant<ScoreKind, ScoreKind::kCapped>{});
    if (kind == ScoreKind::kAlibi) body(constant, std::integral_constant<ScoreKind, ScoreKind::kAlibi>{});
    if (kind == ScoreKind::kBiased) body(constant, std::integral_constant<ScoreKind, ScoreKind::kBiased>{});
    if (kind == ScoreKind::kWhole) body(constant, std::integral_constant<ScoreKind, ScoreKind::kWhole>{});
  });
}

struct ShortTiles {
  int limit;   // The longest sequence that it takes.
  int keys;    // In a step.
  int blocks;  // On a multiprocessor, which caps the registers.
  int warps;   // For one head, each with a share of its columns.
};

constexpr ShortTiles short_tiles(int width) {
  if (width == 32) return {96, 32, 5, 1};
  if (width == 64) return {48, 16, 4, 1};
  if (width <= 128) return {48, 16, 2, 1};
  return {32, 16, 4, 4};
}

struct PortableTiles {
  int warps;  // With different rows.
  int warp_rows;
  int keys;
  int parts = 1;  // Warps that share those rows, each with a part of the columns.
};

inline bool portable_is_shaped(const AttentionCall& call) {
  return call.shapes_scores() || call.problem.dtype == DType::kFloat32 || call.problem.cache;
}

// At most 99 KiB of shared memory, which is all that sm_86 and sm_89 have.
constexpr PortableTiles portable_tiles(int width, bool shaped, bool is_float32) {
  if (is_float32) return width == 256 ? PortableTiles{2, 16, 16, 2} : PortableTiles{4, 16, 32};
  if (shaped || width == 256) return {4, 16, 64};
  return {4, 32, 64};
}

// TMA loads a paged cache in boxes of this many keys, so its pages must be multiples of it.
inline constexpr int kPageBoxKeys = 16;

// What a single-kernel call has room for. One of a block's item slots marks the end.
inline constexpr int kSingleKernelSequences = 256;
inline constexpr int kHopperItemSlots = 16;

struct HopperTiles {
  int consumers;  // Warpgroups, each with a Q tile of 64 rows.
  int keys;
  int stages;              // Of keys, and of values.
  int query_stages;        // For each consumer.
  bool ping_pong = false;  // Two consumers share each item. Otherwise they take Q tiles in turn.
  bool query_in_registers = false;
};

// Spread tiles are for wide heads and sequences of a Q tile or two, of which they run several at once.
constexpr bool has_spread_tiles(int width, ScoreKind kind) { return width > 64 && kind < ScoreKind::kBiased; }

// Narrow heads leave shared memory unused: the short kernel runs under the same split, and needs the L1 cache.
constexpr HopperTiles hopper_tiles(int width, ScoreKind kind, bool is_spread) {
  const bool has_bias_tiles = kind >= ScoreKind::kBiased;
  if (is_spread) return width <= 128 ? HopperTiles{3, 64, 4, 2} : HopperTiles{2, 64, 2, 1};
  if (width <= 64) return kind == ScoreKind::kWhole ? HopperTiles{3, 64, 9, 2} : HopperTiles{4, 64, 8, 2};
  if (width <= 128 && has_bias_tiles) return {2, 64, 4, 2, true};
  if (width == 96) return {2, 128, 3, 2, true};
  if (width == 128) return {2, 128, 3, 1, true, true};
  return {2, has_bias_tiles ? 64 : 80, 2, 1, true};
}

}  // namespace serrate::cuda
