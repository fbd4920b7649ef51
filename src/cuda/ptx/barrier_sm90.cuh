// What the warps of a specialised Hopper kernel use to hand work and registers to each other.
#pragma once

#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/named_barrier.cuh"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

// True in exactly one lane of a converged warp.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

// A place in a ring of stages. Producer and consumers each keep their own.
template <int kStages>
struct RingCursor {
  uint32_t stage = 0;
  uint32_t parity = 0;

  // `steps` is at most kStages.
  __device__ __forceinline__ void advance(uint32_t steps = 1) {
    stage += steps;
    if (stage >= kStages) {
      stage -= kStages;
      parity ^= 1;
    }
  }
};

// The barriers of a ring: full[s] passes stage s to the consumers, and empty[s] returns it.
template <int kStages>
struct Ring {
  using Cursor = RingCursor<kStages>;
  Barrier full[kStages];
  Barrier empty[kStages];

  // By one thread; then publish_barriers().
  __device__ __forceinline__ void initialize(int consumer_warps) {
    for (int stage = 0; stage < kStages; ++stage) {
      full[stage].initialize(1);
      empty[stage].initialize(consumer_warps);
    }
  }
  __device__ __forceinline__ void wait_empty(Cursor at) { empty[at.stage].wait(at.parity ^ 1); }
  __device__ __forceinline__ void wait_full(Cursor at) { full[at.stage].wait(at.parity); }
  // By a whole, converged consumer warp.
  __device__ __forceinline__ void release(Cursor at) {
    if (elect_one()) empty[at.stage].arrive();
  }
};

// By the whole block, after its barriers were initialised.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}

// Orders this thread's ordinary accesses to shared memory before later ones by TMA or wgmma.
__device__ __forceinline__ void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The same for the writes to global memory that this thread has seen.
__device__ __forceinline__ void fence_async_proxy_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// By a whole warpgroup, at the top of its branch.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace serrate::cuda
