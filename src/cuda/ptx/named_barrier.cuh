// Hardware barriers 1 to 15; 0 is __syncthreads().
#pragma once

namespace serrate::cuda {

__device__ __forceinline__ void named_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

__device__ __forceinline__ void named_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// With no branch, which would end a run of wgmma.
__device__ __forceinline__ void named_arrive_if(bool condition, int id, int threads) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p bar.arrive %0, %1; }" ::"r"(id), "r"(threads),
               "r"(int{condition})
               : "memory");
}

}  // namespace serrate::cuda
