// An mbarrier: sm_80 and later. It lives in shared memory.
#pragma once

#include "cuda/ptx/shared_tile.cuh"

#if __CUDA_ARCH__ >= 900
#define SERRATE_POLL_BARRIER "mbarrier.try_wait.parity.shared::cta.b64"
#else
#define SERRATE_POLL_BARRIER "mbarrier.test_wait.parity.shared::cta.b64"
#endif

namespace serrate::cuda {

struct Barrier {
  uint64_t state;

  __device__ __forceinline__ void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  // Arrives, and makes the phase wait for `bytes` from TMA as well. That takes sm_90.
  __device__ __forceinline__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  // Waits for the end of the phase of this parity. On a new barrier, parity 1 counts as ended.
  __device__ __forceinline__ void wait(uint32_t parity) {
#ifdef SERRATE_TRAP_HANGS
    asm volatile(
        "{ .reg .pred p; .reg .u32 start, now; mov.u32 start, %%globaltimer_hi;\n"
        "again: " SERRATE_POLL_BARRIER
        " p, [%0], %1; @p bra done;\n"
        "mov.u32 now, %%globaltimer_hi; sub.u32 now, now, start; setp.lt.u32 p, now, 2; @p bra again; trap;\n"
        "done: }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
#else
    asm volatile("{ .reg .pred p; again: " SERRATE_POLL_BARRIER
                 " p, [%0], %1; @!p bra again; }" ::"r"(shared_address(this)),
                 "r"(parity)
                 : "memory");
#endif
  }
};

}  // namespace serrate::cuda
