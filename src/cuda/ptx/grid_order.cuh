// Programmatic dependent launch. launch_kernel() lets a grid start before the one ahead of it in the stream has
// ended, so a kernel calls wait_for_prior_grid() before it touches global memory. Both do nothing before sm_90.
//
// Within one call, a kernel may read two things sooner: what the grid ahead had itself waited for, and what that grid
// wrote before a __threadfence() that precedes its let_next_grid_start(). PTX orders such a fence with the next grid's
// start. One block still waits, or the stream could go on while the grid ahead runs.
#pragma once

namespace serrate::cuda {

__device__ __forceinline__ void wait_for_prior_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next grid may start once every block of this one has called this, or has ended.
__device__ __forceinline__ void let_next_grid_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace serrate::cuda
