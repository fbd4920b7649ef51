// Tile loads by the tensor memory accelerator. One thread issues each.
#pragma once

#include "cuda/ptx/barrier_sm90.cuh"
#include "cuda/ptx/eviction.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace serrate::cuda {

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// One sequence within a ragged map: `rows` rows from `first` on.
struct RowRange {
  int32_t first;
  int32_t rows;
};

// Loads the box at `row` of the range. Rows past its end and columns past the map's arrive as zeros.
__device__ __forceinline__ void load_ragged_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                                RowRange range, int row, int head, int column,
                                                Eviction eviction = Eviction::kNormal) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(head), "r"(kRaggedRows - range.rows + row),
      "r"(kRaggedRows), "r"(range.first + range.rows), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

// Fills a SharedTile of 16-bit elements, a box for each panel, and arrives on `barrier`.
template <class Tile>
__device__ __forceinline__ void load_ragged_tile(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                                 RowRange range, int row, int head,
                                                 Eviction eviction = Eviction::kNormal) {
  barrier.arrive_expecting(Tile::kBytes);
#pragma unroll
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    load_ragged_box(destination + panel * Tile::kPanelBytes, map, barrier, range, row, head,
                    panel * Tile::kSwizzleBytes / 2, eviction);
  }
}

}  // namespace serrate::cuda
