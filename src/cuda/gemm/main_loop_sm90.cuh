// The Hopper GEMM's main loop. Counted in bytes, every type has the same stages: 128 bytes of depth, swizzled.
#pragma once

#include "cuda/gemm/tiling.hpp"
#include "cuda/ptx/cluster_sm90.cuh"
#include "cuda/ptx/wgmma_bytes_sm90.cuh"

namespace serrate::cuda {

inline constexpr int kMostSharedBytes = 232448;

template <int kRows, int kColumns, int kStages>
struct Stages {
  uint8_t a[kStages][kRows * kWgmmaStepBytes];
  uint8_t b[kStages][kColumns * kWgmmaStepBytes];
};

// kADown and kBDown say whether the summed axis runs down the rows in shared memory.
template <class T, int kColumns, bool kADown = false, bool kBDown = false>
struct MainLoop {
  // A warpgroup multiplies `steps` stages, 64 rows from `first_row` on for each of its accumulators, which it
  // overwrites unless kAdds. It calls issued(step) once a step's products are under way, and release(stage) once they
  // have read it.
  template <bool kAdds = false, class Stages, int kStages, class Issued, class Release, class... Sums>
  __device__ __forceinline__ static void run(Stages& stages, Ring<kStages>& ring, RingCursor<kStages>& at,
                                             int first_row, int steps, const Issued& issued, const Release& release,
                                             Sums&... sums) {
    (pin(sums), ...);
    issue(stages, ring, at, first_row, kAdds, sums...);
    issued(0);
#pragma unroll 1
    for (int step = 1; step < steps; ++step) {
      const uint32_t previous = at.stage;
      at.advance();
      issue(stages, ring, at, first_row, true, sums...);
      // They stay in flight while those of the step before retire, which frees that step's stage.
      wgmma_wait<1>();
      release(previous);
      issued(step);
    }
    wgmma_wait<0>();
    (pin(sums), ...);
    release(at.stage);
    at.advance();
  }

  // The same for FP8, whose tensor cores keep about 14 bits of a sum: each step's is added to the total in float32.
  template <class Stages, int kStages, class Issued, class Release>
  __device__ __forceinline__ static void run_promoting(Stages& stages, Ring<kStages>& ring, RingCursor<kStages>& at,
                                                       int first_row, int steps, const Issued& issued,
                                                       const Release& release, float (&sums)[kColumns / 2]) {
    float part[kColumns / 2];
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at.advance()) {
      pin(part);
      issue(stages, ring, at, first_row, false, part);
      issued(step);
      wgmma_wait<0>();
      pin(part);
      release(at.stage);
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) sums[i] += part[i];
    }
  }

 private:
  template <bool kDown, int kExtent>
  using Operand = std::conditional_t<kDown, TileOperand<SharedTile<kWgmmaStepBytes / 2, 2 * kExtent>, Sum::kDownRows>,
                                     TileOperand<SharedTile<kExtent, kWgmmaStepBytes>, Sum::kAlongRows>>;

  template <class Stages, int kStages, class... Sums>
  __device__ __forceinline__ static void issue(Stages& stages, Ring<kStages>& ring, RingCursor<kStages> at,
                                               int first_row, bool accumulates, Sums&... sums) {
    // The high bits of an address hold the block's rank in its cluster, which a descriptor has no room for.
    constexpr uint32_t kWithinBlock = (1 << 18) - 1;
    const uint32_t first_a = (shared_address(stages.a) & kWithinBlock) + first_row * kWgmmaStepBytes;
    const Operand<kADown, kWgmmaRows> a(first_a + at.stage * sizeof stages.a[0]);
    const Operand<kBDown, kColumns> b((shared_address(stages.b) & kWithinBlock) + at.stage * sizeof stages.b[0]);
    ring.wait_full(at);
    wgmma_begin();
#pragma unroll
    for (int part = 0; part < kWgmmaStepBytes / 32; ++part) {
      int rows = -kWgmmaRows;
      (wgmma<T, kADown, kBDown>(sums, a.below(rows += kWgmmaRows).step(part), b.step(part), accumulates || part > 0),
       ...);
    }
    wgmma_commit();
  }
};

}  // namespace serrate::cuda
