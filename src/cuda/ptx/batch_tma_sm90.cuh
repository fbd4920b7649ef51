// Boxes of batched and of ragged tensor maps, loaded and stored by TMA. One thread issues each.
#pragma once

#include "cuda/ptx/matrix_tma_sm90.cuh"

namespace serrate::cuda {

__device__ __forceinline__ void load_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier, int matrix,
                                         int row, int column, Eviction eviction = Eviction::kNormal) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(row), "r"(matrix), "l"(static_cast<uint64_t>(eviction))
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

// What lies outside the map is dropped.
__device__ __forceinline__ void store_box(const CUtensorMap& map, uint32_t source, int matrix, int row, int column) {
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

// The converse of load_matrices().
__device__ __forceinline__ void store_matrices(uint32_t address, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address), "r"(a), "r"(b), "r"(c),
               "r"(d)
               : "memory");
}

}  // namespace serrate::cuda
