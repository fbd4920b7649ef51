// How a product's output is cut into tiles, and the order that they are taken in.
#pragma once

#include <cstdint>

#include "core/host_device.hpp"

namespace serrate::cuda {

// Runs down a band of rows, column by column, so that the tiles in flight share their operands in the L2 cache.
struct TileOrder {
  struct Place {
    int32_t row;
    int32_t column;
  };

  int32_t rows;  // In tiles, like the other two.
  int32_t columns;
  int32_t band;

  SERRATE_HOST_DEVICE int32_t count() const { return rows * columns; }
  SERRATE_HOST_DEVICE Place operator[](uint32_t index) const {
    const uint32_t first = index / (band * columns) * band;
    const uint32_t within = index - first * columns;
    const uint32_t height = lesser<uint32_t>(band, rows - first);
    return {static_cast<int32_t>(first + within % height), static_cast<int32_t>(within / height)};
  }
};

inline TileOrder order_tiles(int64_t rows, int64_t columns, int64_t tile_rows, int64_t tile_columns) {
  constexpr int64_t kBandRows = 2048;
  return {static_cast<int32_t>(ceil_div(rows, tile_rows)), static_cast<int32_t>(ceil_div(columns, tile_columns)),
          static_cast<int32_t>(kBandRows / tile_rows)};
}

// The settings of the wgmma kernel.
struct WgmmaTiling {
  int32_t rows = 0;
  int32_t columns = 0;
  int32_t cluster = 1;  // 2: blocks work in pairs, one tile above the other, and each loads half of their weights.
  int32_t lead = 0;     // The steps that the first warpgroup keeps ahead of the second.
};

// The tiles that the kernel is built for.
inline constexpr WgmmaTiling kWgmmaTiles[] = {
    {.rows = 128, .columns = 256}, {.rows = 128, .columns = 192}, {.rows = 128, .columns = 128},
    {.rows = 64, .columns = 128},  {.rows = 64, .columns = 64},
};
// FP8 needs a second accumulator.
inline constexpr int32_t kMostFloat8Columns = 192;
inline constexpr int32_t kMaxLead = 3;
// Of the depth, in one step of its pipeline.
inline constexpr int kWgmmaStepBytes = 128;

inline bool is_built(const WgmmaTiling& tiling) {
  if (tiling.cluster < 1 || tiling.cluster > 2 || tiling.lead < 0 || tiling.lead > kMaxLead) return false;
  for (const WgmmaTiling& tile : kWgmmaTiles) {
    if (tile.rows == tiling.rows && tile.columns == tiling.columns) return true;
  }
  return false;
}

// The tiling that a rough count of cycles favours.
inline WgmmaTiling estimate_tiling(int64_t rows, int64_t columns, int64_t depth_bytes, int64_t processors,
                                   int32_t most_columns = INT32_MAX) {
  constexpr int64_t kOutputsPerStepCycle = 32;
  constexpr int64_t kLoadedBytesPerCycle = 48;
  constexpr int64_t kOutputsPerEpilogueCycle = 24;
  constexpr int64_t kCyclesPerTile = 400;
  WgmmaTiling best;
  int64_t least = INT64_MAX;
  for (WgmmaTiling tiling : kWgmmaTiles) {
    if (tiling.columns > most_columns) continue;
    const TileOrder order = order_tiles(rows, columns, tiling.rows, tiling.columns);
    const int64_t waves = ceil_div(int64_t{order.rows} * order.columns, processors);
    const int64_t paired_waves = ceil_div(round_up<int64_t>(order.rows, 2) * order.columns, processors);
    tiling.cluster = waves > 1 && order.rows > 1 && paired_waves == waves ? 2 : 1;
    const int64_t outputs = int64_t{tiling.rows} * tiling.columns;
    const int64_t loaded = (lesser<int64_t>(tiling.rows, rows) + tiling.columns / tiling.cluster) * kWgmmaStepBytes;
    const int64_t step = greater(outputs / kOutputsPerStepCycle, loaded / kLoadedBytesPerCycle);
    const int64_t cycles = waves * (ceil_div<int64_t>(depth_bytes, kWgmmaStepBytes) * step +
                                    outputs / kOutputsPerEpilogueCycle + kCyclesPerTile);
    if (cycles < least) {
      least = cycles;
      best = tiling;
    }
  }
  return best;
}

}  // namespace serrate::cuda
