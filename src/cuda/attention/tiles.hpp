// Every tile size of attention forward, by tile width: the head size, rounded up to one that has kernels.
#pragma once

#include <type_traits>

#include "cuda/attention/work.hpp"

namespace serrate::cuda {

inline int tile_width(const AttentionProblem& problem) {
  const int dim = greater(problem.head_dim, problem.value_dim);
  if (dim > 128) return 256;
  const int width = round_up(dim, 32);
  return width == 96 && problem.dtype == DType::kFloat32 ? 128 : width;
}

// Calls body(width, shaped) with both as compile-time constants.
template <class Body>
void with_tile_kind(int width, bool shaped, Body&& body) {
  const auto with_width = [&](auto constant) {
    if (width != constant()) return;
    shaped ? body(constant, std::true_type{}) : body(constant, std::false_type{});
  };
  with_width(std::integral_constant<int, 32>{});
  with_width(std::integral_constant<int, 64>{});
  with_width(std::integral_constant<int, 96>{});
  with_width(std::integral_constant<int, 128>{});
  with_width(std::integral_constant<int, 256>{});
}

struct ShortTiles {
  int limit;   // The longest sequence that it takes.
  int keys;    // In a step.
  int blocks;  // On a multiprocessor, which caps the registers.
};

constexpr ShortTiles short_tiles(int width) {
  if (width == 32) return {96, 32, 5};
  if (width == 64) return {48, 16, 4};
  if (width <= 128) return {32, 16, 2};
  return {0, 0, 0};  // Its accumulators would leave no registers for operands.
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

struct HopperTiles {
  int consumers;  // Warpgroups, each with a slab of 64 rows. Two run in step; more take slabs in turn.
  int keys;
  int stages;        // Of keys, and of values.
  int query_stages;  // For each consumer.
  bool query_in_registers;
};

constexpr HopperTiles hopper_tiles(int width, bool shaped) {
  if (width <= 64 && shaped) return {3, 64, 9, 2, false};
  if (width == 32) return {4, 64, 16, 4, false};
  if (width == 64) return {4, 64, 10, 2, false};
  if (width <= 128 && shaped) return {2, 64, 4, 2, false};
  if (width == 96) return {2, 128, 3, 2, false};
  if (width == 128) return {2, 128, 3, 1, true};
  if (shaped) return {2, 64, 2, 1, false};
  return {2, 80, 2, 1, false};
}

}  // namespace serrate::cuda
