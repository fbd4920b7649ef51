// Loads and stores by the tensor memory accelerator, of boxes of matrix, batched and ragged maps. One thread issues
// each. What lies outside a map arrives as zeros, or is dropped.
#pragma once

#include "cuda/ptx/barrier_sm90.cuh"
#include "cuda/ptx/eviction.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace serrate::cuda {

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void load_matrix_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier, int row,
                                                int column) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               :
               : "r"(destination), "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(row)
               : "memory");
}

__device__ __forceinline__ void prefetch_matrix_box(const CUtensorMap& map, int row, int column) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(column), "r"(row));
}

// load_matrix_box() to the same place and barrier in each block of the cluster whose bit is set in `blocks`.
__device__ __forceinline__ void multicast_matrix_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                                     int row, int column, uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%3, %4}], [%2], %5;"
      :
      : "r"(destination), "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(row), "h"(blocks)
      : "memory");
}

// To both blocks of a cluster, from a map of five axes whose box spans the three in the middle.
__device__ __forceinline__ void multicast_group_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                                    int group, int column) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%3, 0, 0, 0, %4}], [%2], %5;"
      :
      : "r"(destination), "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(group), "h"(uint16_t{0b11})
      : "memory");
}

__device__ __forceinline__ void load_batch_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                               int matrix, int row, int column, Eviction eviction = Eviction::kNormal) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(row), "r"(matrix), "l"(static_cast<uint64_t>(eviction))
      : "memory");
}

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

// load_ragged_box() to the same place and barrier in each block of the cluster whose bit is set in `blocks`.
__device__ __forceinline__ void multicast_ragged_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                                     RowRange range, int row, int head, int column, uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(head), "r"(kRaggedRows - range.rows + row),
      "r"(kRaggedRows), "r"(range.first + range.rows), "h"(blocks)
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

// A box's writers call fence_async_proxy() before its store, and commit_stores() comes after.
__device__ __forceinline__ void store_matrix_box(const CUtensorMap& map, uint32_t source, int row, int column) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map), "r"(source),
               "r"(column), "r"(row)
               : "memory");
}

__device__ __forceinline__ void store_batch_box(const CUtensorMap& map, uint32_t source, int matrix, int row,
                                                int column) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
               "r"(source), "r"(column), "r"(row), "r"(matrix)
               : "memory");
}

// The converse of load_ragged_box(): rows past the range's end are dropped.
__device__ __forceinline__ void store_ragged_box(const CUtensorMap& map, uint32_t source, RowRange range, int row,
                                                 int head, int column) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];" ::"l"(&map),
               "r"(source), "r"(column), "r"(head), "r"(kRaggedRows - range.rows + row), "r"(kRaggedRows),
               "r"(range.first + range.rows)
               : "memory");
}

__device__ __forceinline__ void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until at most kPending of this thread's stores still read shared memory.
template <int kPending>
__device__ __forceinline__ void wait_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

}  // namespace serrate::cuda
