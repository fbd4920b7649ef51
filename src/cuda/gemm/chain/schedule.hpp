// How the products of a chain are cut into tiles, and what each tile waits for.
//
// A ticket is one tile for each block of a cluster, one above the other. Tickets go through the steps in order.
// A tile's columns are three units, and a unit is two groups of 32 columns, `distance` groups apart. So a gate and its
// factor, or the two channels of a rotation, meet in one thread.
#pragma once

#include "core/problems/fused_product.hpp"
#include "cuda/gemm/tiling.hpp"
#include "cuda/ptx/divisor.hpp"

namespace serrate::cuda {

inline constexpr int kChainRows = 128;
inline constexpr int kChainCluster = 2;
inline constexpr int kRunColumns = 8;
inline constexpr int kGroupColumns = 4 * kRunColumns;
inline constexpr int kUnitColumns = 2 * kGroupColumns;
inline constexpr int kTileUnits = 3;
inline constexpr int kTileGroups = 2 * kTileUnits;
inline constexpr int kChainColumns = kTileGroups * kGroupColumns;

// A matrix of one step that shares memory with one of an earlier step, and one of the two is written: a result that is
// read, or memory that is reused. Distances are in packets.
struct Conflict {
  struct Blocks {
    int32_t first;
    int32_t end;
  };

  int32_t step = 0;
  int32_t offset = 0;     // From the earlier matrix to this one.
  int32_t own_block = 1;  // From one block of rows to the next.
  Divisor other_block{};

  // The earlier step's blocks of rows that must be done before this one's `block` starts.
  SERRATE_HOST_DEVICE Blocks blocks_for(int32_t block, int32_t other_blocks) const {
    const int32_t start = offset + block * own_block;
    return {static_cast<int32_t>(other_block.divide(greater(start, 0))),
            lesser(static_cast<int32_t>(other_block.divide_up(greater(start + own_block, 0))), other_blocks)};
  }
};

struct ChainStep {
  static constexpr int kMostConflicts = 8;

  // The cases that have an epilogue of their own.
  enum class Form : int32_t { kAny, kPlain, kGelu, kGeluToFloat8, kGatedGelu, kGatedSilu, kRotated };

  FusedProduct fused;
  Form form = Form::kAny;
  TileOrder order{};  // Of its tickets.
  int32_t first_ticket = 0;
  int32_t row_blocks = 0;
  int32_t units = 0;
  int32_t depth_steps = 0;
  Divisor distance{};
  Divisor positions{};  // Of the rotation.
  float one = 1;        // Which the compiler cannot see.
  // The scratch, which starts as zeros. Each is null if it is not needed.
  uint32_t* done = nullptr;     // [row_blocks]: how many tiles were written.
  uint32_t* moments = nullptr;  // [rows, words_for(2)]: each tile's mean and deviation.
  uint32_t* lengths = nullptr;  // [rows, length_words()]: of each unit of a head that is normalised.
  uint32_t* largest = nullptr;  // [rows, words_for(1)]: each tile's greatest magnitude.
  int32_t conflict_count = 0;
  Conflict conflicts[kMostConflicts]{};

  // Whether the tiles of the same rows wait for each other.
  SERRATE_HOST_DEVICE bool exchanges() const { return fused.norm || finds_scales() || normed_units() > 0; }
  SERRATE_HOST_DEVICE bool finds_scales() const { return fused.quantized && fused.quantized.fixed_scale == 0; }
  // Whether a unit's groups are interleaved, in runs of 8 columns, so that a thread has a block of mixed channels, or a
  // packet of bytes.
  SERRATE_HOST_DEVICE bool is_interleaved() const {
    return (fused.quantized.form.is_mixed && !fused.is_gated) || form == Form::kGeluToFloat8;
  }
  // From one of a group's runs to the next.
  SERRATE_HOST_DEVICE int32_t run_stride() const { return is_interleaved() ? 2 * kRunColumns : kRunColumns; }
  SERRATE_HOST_DEVICE int32_t words_for(int32_t each) const { return round_up(order.columns * each, 4); }
  SERRATE_HOST_DEVICE int32_t normed_units() const { return fused.rotation.normed_columns() / kUnitColumns; }
  SERRATE_HOST_DEVICE int32_t length_words() const { return round_up(normed_units(), 4); }
  SERRATE_HOST_DEVICE int32_t end_ticket() const { return first_ticket + order.count(); }
  // The first group of a unit.
  SERRATE_HOST_DEVICE int32_t group_of(int32_t unit) const {
    return unit + static_cast<int32_t>(distance.divide(unit)) * distance;
  }
};

// Beyond the rows of any step.
inline constexpr int32_t kNoRowBlock = (INT32_MAX / 2 + 1) / kChainRows;

struct alignas(16) ChainTile {
  int32_t step = -1;  // Negative after the last ticket.
  int32_t row_block = 0;
  int32_t across = 0;
  int32_t units = 0;
  int32_t columns[kTileGroups] = {};  // Where each group starts.
};

struct ChainSchedule {
  ChainStep steps[ChainProblem::kMostSteps];
  int32_t count = 0;
  // The next ticket. If it is null there is one step, with no exchange, and each cluster strides through its tickets.
  uint32_t* counter = nullptr;

  SERRATE_HOST_DEVICE int32_t tickets() const { return steps[count - 1].end_ticket(); }

  SERRATE_HOST_DEVICE ChainTile tile_of(int32_t ticket, int32_t rank) const {
    ChainTile tile;
    if (ticket >= tickets()) return tile;
    for (tile.step = 0; ticket >= steps[tile.step].end_ticket();) ++tile.step;
    const ChainStep& step = steps[tile.step];
    const TileOrder::Place place = step.order[ticket - step.first_ticket];
    tile.row_block = place.row * kChainCluster + rank;
    tile.across = place.column;
    tile.units = lesser(step.units - place.column * kTileUnits, kTileUnits);
    for (int unit = 0; unit < kTileUnits; ++unit) {
      tile.columns[2 * unit] = step.group_of(place.column * kTileUnits + unit) * kGroupColumns;
      tile.columns[2 * unit + 1] =
          tile.columns[2 * unit] + (step.is_interleaved() ? kRunColumns : step.distance * kGroupColumns);
    }
    return tile;
  }
};

}  // namespace serrate::cuda
