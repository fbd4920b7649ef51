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

}  // namespace serrate::cuda
