// Every tile size of attention forward, by tile width: the head size, rounded up to one that has kernels.
#pragma once

#include <algorithm>
#include <iterator>
#include <type_traits>

#include "cuda/attention/common/call.hpp"

namespace serrate::cuda {

inline int tile_width(const AttentionProblem& problem) {
  const int dim = widest_head(problem);
  if (dim > 128) return kSliceWidth;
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

struct ShortTiles {
  int limit;   // The longest sequence that it takes.
  int keys;    // In a step.
  int blocks;  // On a multiprocessor, which caps the registers.
  int warps;   // For one head, each with a share of its columns.
};

constexpr ShortTiles short_tiles(int width) {
  if (width == 32) return {.limit = 96, .keys = 32, .blocks = 5, .warps = 1};
  if (width == 64) return {.limit = 48, .keys = 16, .blocks = 4, .warps = 1};
  if (width <= 128) return {.limit = 48, .keys = 16, .blocks = 2, .warps = 1};
  return {.limit = 32, .keys = 16, .blocks = 4, .warps = 4};
}

// Whether short sequences keep their keys and values in shared memory.
constexpr bool is_staged(int width) { return width <= 64; }

struct PortableTiles {
  int warps;  // With different rows.
  int warp_rows;
  int keys;
  int parts = 1;  // Warps that share those rows, each with a part of the columns.
};

inline constexpr int kLeastAnyWidth = 128;

inline bool takes_any_kernel(const AttentionProblem& problem) {
  return is_wide(problem) || problem.cache.has_float8_queries;
}

inline int portable_width(const AttentionProblem& problem) {
  return greater(tile_width(problem), takes_any_kernel(problem) ? kLeastAnyWidth : 0);
}

inline bool portable_is_shaped(const AttentionCall& call) {
  return shapes_scores(call.problem) || call.problem.dtype == DType::kFloat32 || call.problem.cache ||
         call.problem.hstu || is_wide(call.problem);
}

// At most 99 KiB of shared memory, which is all that sm_86 and sm_89 have.
constexpr PortableTiles portable_tiles(int width, bool shaped, bool is_float32) {
  if (is_float32 && width == 256) return {.warps = 2, .warp_rows = 16, .keys = 16, .parts = 2};
  if (is_float32) return {.warps = 4, .warp_rows = 16, .keys = 32};
  return {.warps = 4, .warp_rows = shaped || width == 256 ? 16 : 32, .keys = 64};
}

// TMA loads a paged cache in boxes of this many keys, so its pages must be multiples of it.
inline constexpr int kPageBoxKeys = 16;

// What a single-kernel call has room for. One of a block's item slots marks the end.
inline constexpr int kSingleKernelSequences = 256;
inline constexpr int kHopperItemSlots = 16;

struct HopperTiles {
  int consumers;           // Warpgroups, each with a Q tile of 64 rows.
  int keys;                // In a block.
  int stages;              // Of keys, and of values.
  int query_stages;        // For each consumer.
  bool ping_pong = false;  // Two consumers share each item. Otherwise they take Q tiles round-robin.
  bool query_in_registers = false;
  int parts = 1;       // Consumers that take the same Q tile, each for a part of the values' columns.
  int raw_stages = 2;  // Of FP8 tiles that wait to be converted.
  bool float8_weights = false;

  constexpr int q_tiles() const { return consumers / parts; }
};

// Narrow heads leave shared memory unused: the short kernel runs under the same split, and needs the L1 cache.
inline constexpr HopperTiles kNarrow{.consumers = 4, .keys = 64, .stages = 8, .query_stages = 2};
inline constexpr HopperTiles kNarrowGeneral{.consumers = 3, .keys = 64, .stages = 9, .query_stages = 2};
// Half as many blocks of keys, for sequences that take dozens.
inline constexpr HopperTiles kNarrowLong{.consumers = 3, .keys = 128, .stages = 5, .query_stages = 2};
inline constexpr HopperTiles kWide96{.consumers = 2, .keys = 128, .stages = 3, .query_stages = 2, .ping_pong = true};
inline constexpr HopperTiles kWide128{
    .consumers = 2, .keys = 128, .stages = 3, .query_stages = 1, .ping_pong = true, .query_in_registers = true};
inline constexpr HopperTiles kWide256{.consumers = 2, .keys = 80, .stages = 2, .query_stages = 1, .ping_pong = true};
// Each consumer warp's tile of the bias takes shared memory from the keys.
inline constexpr HopperTiles kBias128{.consumers = 2, .keys = 64, .stages = 4, .query_stages = 2, .ping_pong = true};
inline constexpr HopperTiles kBias256{.consumers = 2, .keys = 64, .stages = 2, .query_stages = 1, .ping_pong = true};
// For sequences of a Q tile or two, of which these run several at once. A third consumer also hides the waits of HSTU's
// biases, and those of dropout's draws.
inline constexpr HopperTiles kSpread128{.consumers = 3, .keys = 64, .stages = 4, .query_stages = 2};
inline constexpr HopperTiles kSpread256{.consumers = 2, .keys = 64, .stages = 2, .query_stages = 1};
// FP8 tiles take shared memory before they are converted too.
inline constexpr HopperTiles kWidened{
    .consumers = 2, .keys = 128, .stages = 2, .query_stages = 1, .ping_pong = true, .query_in_registers = true};
inline constexpr HopperTiles kWidenedBias{
    .consumers = 2, .keys = 64, .stages = 3, .query_stages = 2, .ping_pong = true};
inline constexpr HopperTiles kWidened256{
    .consumers = 2, .keys = 64, .stages = 2, .query_stages = 1, .ping_pong = true, .raw_stages = 1};
inline constexpr HopperTiles kWidenedBias256{
    .consumers = 2, .keys = 32, .stages = 3, .query_stages = 1, .ping_pong = true};
inline constexpr HopperTiles kAllFloat8{.consumers = 2,
                                        .keys = 128,
                                        .stages = 4,
                                        .query_stages = 2,
                                        .ping_pong = true,
                                        .raw_stages = 3,
                                        .float8_weights = true};
// Both consumers compute the same scores.
inline constexpr HopperTiles kShared512{
    .consumers = 2, .keys = 32, .stages = 2, .query_stages = 1, .ping_pong = true, .parts = 2};

template <ScoreKind... kKinds>
inline constexpr uint32_t kKindSet = (0U | ... | (1U << static_cast<int>(kKinds)));
inline constexpr uint32_t kFoldedKinds =
    kKindSet<ScoreKind::kPlain, ScoreKind::kSoftCap, ScoreKind::kAlibi, ScoreKind::kHstu>;
inline constexpr uint32_t kNarrowKinds =
    kFoldedKinds | kKindSet<ScoreKind::kRelative, ScoreKind::kDropout, ScoreKind::kBias>;
inline constexpr uint32_t kWideKinds = kFoldedKinds | kKindSet<ScoreKind::kRelative, ScoreKind::kMask>;
inline constexpr uint32_t kAllKinds = kNarrowKinds | kWideKinds | kKindSet<ScoreKind::kHstuBias, ScoreKind::kGeneral>;
inline constexpr uint32_t kDropoutKind = kKindSet<ScoreKind::kDropout>;
inline constexpr uint32_t kWaitingKinds = kDropoutKind | kKindSet<ScoreKind::kHstuBias>;
inline constexpr uint32_t kPlainKind = kKindSet<ScoreKind::kPlain>;
inline constexpr uint32_t kGeneralKind = kKindSet<ScoreKind::kGeneral>;

// All but the first tell only plain scores from general ones.
enum class HopperFamily {
  kUsual,
  kWide,
  kFloat8Cache,  // Keys and values are widened in shared memory.
  kFloat8,       // Queries and keys meet on the FP8 tensor cores. The values are widened, or else transposed.
};

inline HopperFamily hopper_family(const AttentionProblem& problem) {
  using enum HopperFamily;
  if (problem.cache.is_float8) return problem.cache.has_float8_queries ? kFloat8 : kFloat8Cache;
  return is_wide(problem) ? kWide : kUsual;
}

// The Hopper kernel is built for each of these kinds of score, in both 16-bit types.
struct HopperKernel {
  int key_width;
  int value_width;
  HopperTiles tiles;
  uint32_t kinds;
  HopperFamily family = HopperFamily::kUsual;
  Lengths lengths = Lengths::kAny;

  constexpr bool has(ScoreKind kind) const { return (kinds >> static_cast<int>(kind) & 1) != 0; }
};

// A call takes the first that suits it.
inline constexpr HopperKernel kHopperKernels[] = {
    {.key_width = 32, .value_width = 32, .tiles = kNarrowLong, .kinds = kPlainKind, .lengths = Lengths::kLong},
    {.key_width = 32, .value_width = 32, .tiles = kNarrow, .kinds = kNarrowKinds},
    {.key_width = 32, .value_width = 32, .tiles = kNarrowGeneral, .kinds = kAllKinds - kNarrowKinds},
    {.key_width = 64, .value_width = 64, .tiles = kNarrowLong, .kinds = kPlainKind, .lengths = Lengths::kLong},
    {.key_width = 64, .value_width = 64, .tiles = kNarrow, .kinds = kNarrowKinds},
    {.key_width = 64, .value_width = 64, .tiles = kNarrowGeneral, .kinds = kAllKinds - kNarrowKinds},
    {.key_width = 96, .value_width = 96, .tiles = kSpread128, .kinds = kFoldedKinds, .lengths = Lengths::kShort},
    {.key_width = 96, .value_width = 96, .tiles = kWide96, .kinds = kWideKinds},
    {.key_width = 96, .value_width = 96, .tiles = kBias128, .kinds = kAllKinds - kWideKinds - kWaitingKinds},
    {.key_width = 96, .value_width = 96, .tiles = kSpread128, .kinds = kDropoutKind},
    {.key_width = 128, .value_width = 128, .tiles = kSpread128, .kinds = kFoldedKinds, .lengths = Lengths::kShort},
    {.key_width = 128, .value_width = 128, .tiles = kWide128, .kinds = kWideKinds},
    {.key_width = 128, .value_width = 128, .tiles = kBias128, .kinds = kAllKinds - kWideKinds - kWaitingKinds},
    {.key_width = 128, .value_width = 128, .tiles = kSpread128, .kinds = kWaitingKinds},
    {.key_width = 256, .value_width = 256, .tiles = kSpread256, .kinds = kFoldedKinds, .lengths = Lengths::kShort},
    {.key_width = 256, .value_width = 256, .tiles = kWide256, .kinds = kWideKinds | kDropoutKind},
    {.key_width = 256, .value_width = 256, .tiles = kBias256, .kinds = kAllKinds - kWideKinds - kDropoutKind},
    {512, 512, kShared512, kPlainKind | kGeneralKind, HopperFamily::kWide},
    {576, 512, kShared512, kPlainKind | kGeneralKind, HopperFamily::kWide},
    {64, 64, kWidened, kPlainKind, HopperFamily::kFloat8Cache},
    {128, 128, kWidened, kPlainKind, HopperFamily::kFloat8Cache},
    {128, 128, kWidenedBias, kGeneralKind, HopperFamily::kFloat8Cache},
    {256, 256, kWidened256, kPlainKind, HopperFamily::kFloat8Cache},
    {256, 256, kWidenedBias256, kGeneralKind, HopperFamily::kFloat8Cache},
    {64, 64, kAllFloat8, kPlainKind, HopperFamily::kFloat8},
    {128, 128, kAllFloat8, kPlainKind, HopperFamily::kFloat8},
    {128, 128, kBias128, kGeneralKind, HopperFamily::kFloat8},
    {256, 256, kBias256, kPlainKind | kGeneralKind, HopperFamily::kFloat8},
};

// Null if none suits the call.
inline const HopperKernel* hopper_kernel(const AttentionCall& call, HopperFamily family) {
  const auto found = std::ranges::find_if(kHopperKernels, [&](const HopperKernel& kernel) {
    return call.problem.head_dim <= kernel.key_width && call.problem.value_dim <= kernel.value_width &&
           kernel.has(call.kind) && kernel.family == family &&
           (kernel.lengths == Lengths::kAny || kernel.lengths == call.lengths);
  });
  return found == std::end(kHopperKernels) ? nullptr : found;
}

}  // namespace serrate::cuda
