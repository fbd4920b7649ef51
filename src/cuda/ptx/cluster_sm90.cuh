// Blocks of a cluster. A grid launched without clusters counts as clusters of one.
#pragma once

#include "cuda/ptx/barrier_sm90.cuh"

namespace serrate::cuda {

// By every thread of the cluster, after its barriers were initialised.
__device__ __forceinline__ void publish_barriers_to_cluster() {
  publish_barriers();
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// Arrives on the same barrier in the cluster's block of this rank, which must not have exited.
__device__ __forceinline__ void arrive_in_block(Barrier& barrier, int rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
      :
      : "r"(shared_address(&barrier)), "r"(rank)
      : "memory");
}

// Stores `words` at the same place in that block, whose barrier then counts their bytes as it would TMA's.
__device__ __forceinline__ void send_to_block(uint2& place, uint2 words, Barrier& barrier, int rank) {
  asm volatile(
      "{ .reg .b32 place, barrier; mapa.shared::cluster.u32 place, %0, %3; mapa.shared::cluster.u32 barrier, %2, %3;"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [place], {%1, %4}, [barrier]; }"
      :
      : "r"(shared_address(&place)), "r"(words.x), "r"(shared_address(&barrier)), "r"(rank), "r"(words.y)
      : "memory");
}

}  // namespace serrate::cuda
