// Boxes of a plain two-axis tensor map, loaded and stored by TMA. One thread issues each.
#pragma once

#include "cuda/ptx/tma_sm90.cuh"

namespace serrate::cuda {

// What lies outside the matrix arrives as zeros.
__device__ __forceinline__ void load_matrix_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier, int row,
                                                int column) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               :
               : "r"(destination), "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(row)
               : "memory");
}

// The same, to the same place and barrier in each block of the cluster whose bit is set in `blocks`.
__device__ __forceinline__ void multicast_matrix_box(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                                     int row, int column, uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%3, %4}], [%2], %5;"
      :
      : "r"(destination), "l"(&map), "r"(shared_address(&barrier)), "r"(column), "r"(row), "h"(blocks)
      : "memory");
}

// What lies outside the matrix is dropped. The box's writers call fence_async_proxy() first.
__device__ __forceinline__ void store_matrix_box(uint32_t source, const CUtensorMap& map, int row, int column) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0]; cp.async.bulk.commit_group;"
               :
               : "r"(source), "l"(&map), "r"(column), "r"(row)
               : "memory");
}

// Waits until at most kPending of this thread's stores still read shared memory.
template <int kPending>
__device__ __forceinline__ void wait_matrix_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

}  // namespace serrate::cuda
