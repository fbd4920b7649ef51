// A barrier in shared memory at which some threads only arrive: sm_80 and later. compute-sanitizer follows this one,
// and not bar.arrive.
#pragma once

#include "cuda/ptx/shared_tile.cuh"

namespace serrate::cuda {

class SplitBarrier {
 public:
  // The block must synchronise after this, and between two uses.
  __device__ __forceinline__ void initialize(int threads) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(threads) : "memory");
  }

  __device__ __forceinline__ uint64_t arrive() {
    uint64_t phase;
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(phase) : "r"(shared_address(this)) : "memory");
    return phase;
  }

  __device__ __forceinline__ void arrive_and_wait() {
    const uint64_t phase = arrive();
    for (uint32_t has_ended = 0; has_ended == 0;) {
#if __CUDA_ARCH__ >= 900
      asm volatile("{ .reg .pred p; mbarrier.try_wait.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
#else
      asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
#endif
                   : "=r"(has_ended)
                   : "r"(shared_address(this)), "l"(phase)
                   : "memory");
    }
    __syncwarp();
  }

 private:
  [[maybe_unused]] uint64_t state_;
};

}  // namespace serrate::cuda
