// The two warps of the Hopper backward kernel that handle the semaphores of grad_q's shares, so that no consumer waits
// for global memory. Either the consumers add their shares themselves, and one warp awaits while the other reports; or
// they stage them in shared memory, and both warps send.
#pragma once

#include "cuda/attention/backward/delta_sm90.cuh"
#include "cuda/attention/backward/shared_sum.cuh"
#include "cuda/ptx/tma_sm90.cuh"

namespace serrate::cuda::backward {

// An mbarrier's phase must be waited for before the next one begins, and the consumers wait only where they must.
template <class Config>
__device__ __forceinline__ void pass_semaphore(Pipeline<Config>& pipeline, RingCursor<kStepSlots> at) {
  __syncwarp();
  if (lane_index() == 0) pipeline.semaphore_acquired[at.stage].arrive();
  __syncwarp();
  pipeline.semaphore_acquired[at.stage].wait(at.parity);
}

template <class Config>
__device__ __forceinline__ void acquire_semaphores(const BackwardCall& call, Pipeline<Config>& pipeline) {
  DeltaFinder<Config> delta;  // This warp has the time.
  follow_steps(pipeline, [&](const Step& step, RingCursor<kStepSlots> at) {
    delta.serve(pipeline, step, Config::delta_unit(call.problem.forward));
    if (step.flags & kAwaits) await_shares(call.scratch.shares + step.scratch_index, step.awaited);
    pass_semaphore(pipeline, at);
  });
}

__device__ __forceinline__ bool has_ended(Barrier& barrier, uint32_t parity) {
  uint32_t ended;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(ended)
               : "r"(shared_address(&barrier)), "r"(parity)
               : "memory");
  return __all_sync(kAllLanes, ended != 0);
}

// A report waits until the share has reached L2, which can take longer than a step. So all that are due go at once.
template <class Config>
__device__ __forceinline__ void report_shares(const BackwardCall& call, Pipeline<Config>& pipeline) {
  for (RingCursor<kStepSlots> at;;) {
    pipeline.step_ring.wait_full(at);
    if (pipeline.steps[at.stage].flags == kNoMoreSteps) return;
    pipeline.share_added[at.stage].wait(at.parity);
    int32_t* shares = nullptr;
    int taken = 0;
    do {
      const Step& step = pipeline.steps[at.stage];
      if (lane_index() == taken && (step.flags & kReports)) shares = call.scratch.shares + step.scratch_index;
      __syncwarp();
      pipeline.step_ring.release(at);
      at.advance();
    } while (++taken < kStepSlots && has_ended(pipeline.share_added[at.stage], at.parity));
    if (shares != nullptr) report_share(shares);
    __syncwarp();
  }
}

// Two warps take the steps in turn, as a share takes longer than a step to reach L2 and be reported. They wait with
// all their lanes: one that waits alone spins, and takes shared memory's time from the consumers.
template <class Config>
__device__ __forceinline__ void send_shares(const BackwardCall& call, Pipeline<Config>& pipeline, uint32_t sender) {
  for (RingCursor<kStepSlots> at;; at.advance()) {
    pipeline.step_ring.wait_full(at);
    const Step& step = pipeline.steps[at.stage];
    const uint32_t flags = uniform(step.flags);
    if (flags == kNoMoreSteps) return;
    if (at.stage % 2 != sender) {
      pipeline.step_ring.release(at);
      continue;
    }
    int32_t* shares = call.scratch.shares + step.scratch_index;
    float* sums = call.scratch.sums + step.scratch_index * call.scratch.sum_columns;
    const int bytes = step.rows * call.scratch.sum_columns * static_cast<int>(sizeof(float));
    if (flags & kAwaits) await_shares(shares, step.awaited);
    fence_async_proxy_global();
    pass_semaphore(pipeline, at);
    pipeline.share_added[at.stage].wait(at.parity);
    if (lane_index() == 0) {
      if (flags & kReports) {
        fence_async_proxy();  // For the consumers' writes, which it would hold up there.
        if (flags & kFirstShare) {
          asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(sums),
                       "r"(shared_address(pipeline.staged)), "r"(bytes)
                       : "memory");
        } else {
          asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(sums),
                       "r"(shared_address(pipeline.staged)), "r"(bytes)
                       : "memory");
        }
        commit_stores();
        wait_stores<0>();
      }
      pipeline.staged_read.arrive();
      pipeline.step_ring.empty[at.stage].arrive();
      if (flags & kReports) {
        asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async.global;" ::: "memory");
        report_share(shares);
      }
    }
    __syncwarp();
  }
}

}  // namespace serrate::cuda::backward
