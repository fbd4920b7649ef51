// The Hopper GEMM for a chain of fused products: sm_90a; float16, bfloat16, int8 and FP8, mixed freely.
//
// Work    Persistent clusters of two draw tickets (schedule.hpp) from one counter, so a product's last wave is filled
//         with the next one's tiles. A tile waits only for tickets that running clusters hold.
// Tiles   128 x 192. Each block of a cluster loads half of the weights for both.
// Roles   Warpgroups 0 and 1  take the tiles in turns, so that one's epilogue runs under the other's main loop
//         Warp 8   the producer: issues every TMA load
//         Warp 9   the scheduler: draws a ticket when the producer is about to need it, and waits for its conflicts
//         Warp 10  loads the epilogue's terms
//         Warp 11  counts finished tiles, which takes a fence that a consumer has no time for
// Sync    A slot passes from the scheduler (posted) to the terms' warp (ready), a warpgroup (written), the counting
//         warp (free) and back.
#include <algorithm>

#include "cuda/gemm/chain/chain.hpp"
#include "cuda/gemm/chain/epilogue_sm90.cuh"
#include "cuda/gemm/chain/feeders_sm90.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

using namespace chain;

// The main loop of a tile, in the warpgroup's `turn`.
template <class T>
__device__ __forceinline__ void multiply(ChainShared& shared, const ChainStep& step, const Slot& slot, int warpgroup,
                                         int turn, ChainSums& sums) {
  RingCursor<kStages> at = slot.first_stage;
  at.stage = uniform(static_cast<int>(at.stage));
  const int steps = step.depth_steps;
  const auto issued = [&](int i) {
    if (i == steps - 1 && elect_one()) shared.turns[1 - warpgroup].arrive();
  };
  const auto release = [&](uint32_t stage) {
    if (!elect_one()) return;
#pragma unroll
    for (int rank = 0; rank < kChainCluster; ++rank) arrive_in_block(shared.ring.empty[stage], rank);
  };
  const auto run = [&]<bool kAdds = false, class Element>(Element) {
    // Without a value, each type's accumulators would hold registers all the time.
    SumOf<Element> own[2][kChainColumns / 2] = {};
    if constexpr (kAdds) TileSums(own, step, slot.tile, slot.terms).start_from_residual<T>();
    shared.turns[warpgroup].wait((turn + warpgroup + 1) % 2);
    MainLoop<Element, kChainColumns>::template run<kAdds>(shared.stages, shared.ring, at, 0, steps, issued, release,
                                                          own[0], own[1]);
#pragma unroll
    for (int i = 0; i < kChainColumns; ++i) sums[i % 2][i / 2] = static_cast<float>(own[i % 2][i / 2]);
  };
  const DType dtype = step.fused.product.dtype;
  if (dtype == DType::kInt8) {
    run(int8_t{});
  } else if (dtype == DType::kFloat8) {
    run(Float8{});
  } else if (slot.tile.row_block < step.row_blocks && starts_from_residual(step.fused)) {
    run.template operator()<true>(T{});
  } else {
    run(T{});
  }
}

// While it waits for its first turn, the second warpgroup rehearses the epilogues on no rows, a step to each warp.
// Their code is then in the cache; to fetch it under load takes twice as long as to run it.
template <class T, bool kMayNormHeads>
__device__ __forceinline__ void consume(const ChainSchedule& schedule, ChainShared& shared, int warp) {
  const int warpgroup = warp / 4;
  for (int turn = -warpgroup;; ++turn) {
    const bool rehearses = turn < 0;
    Slot& slot = shared.slots[rehearses ? kSlots : (2 * turn + warpgroup) % kSlots];
    const uint32_t parity = turn / (kSlots / 2) % 2;
    if (!rehearses) slot.posted.wait(parity);
    const int index = rehearses ? warp % 4 % schedule.count : uniform(slot.tile.step);
    if (index < 0) return;
    const ChainStep& step = schedule.steps[index];
    ChainSums sums;
    if (rehearses) {
#pragma unroll
      for (int i = 0; i < kChainColumns; ++i) sums[i % 2][i / 2] = 0;
      pin(sums[0]);
      pin(sums[1]);
    } else {
      multiply<T>(shared, step, slot, warpgroup, turn, sums);
      slot.ready.wait(parity);
    }
    if (rehearses || slot.tile.row_block < step.row_blocks) {
      ChainEpilogue<T, kMayNormHeads>(sums, step, slot.tile, slot.terms).run([&] {
        if (!rehearses && elect_one()) slot.exchanged.arrive();
      });
    } else if (step.finds_scales() && elect_one()) {
      slot.exchanged.arrive();
    }
    __syncwarp();
    if (!rehearses && elect_one()) slot.written.arrive();
  }
}

template <class T, bool kMayNormHeads>
__global__ void __launch_bounds__(kThreads, 1) chain_kernel(const __grid_constant__ ChainCall call) {
  extern __shared__ __align__(1024) uint8_t shared_bytes[];
  auto& shared = *reinterpret_cast<ChainShared*>(shared_bytes);
  const int warp = warp_index();
  if (threadIdx.x == 0) {
    shared.ring.initialize(kConsumerWarps / 2 * kChainCluster);
    for (Slot& slot : shared.slots) {
      slot.posted.initialize(1);
      slot.ready.initialize(kWarpSize);
      slot.written.initialize(kConsumerWarps / 2);
      slot.free.initialize(1);
      slot.exchanged.initialize(kConsumerWarps / 2);
    }
    for (Barrier& turn : shared.turns) turn.initialize(kConsumerWarps / 2);
    shared.wanted.initialize(1);
    shared.slots[kSlots].tile = {.row_block = kNoRowBlock, .units = kTileUnits};
    for (Barrier& mailed : shared.mailed) mailed.initialize(1);
  } else if (warp == 1 && lane_index() < call.schedule.count) {
    prefetch_map(call.maps[lane_index()].x);
    prefetch_map(call.maps[lane_index()].weight);
  }
  __syncwarp();
  publish_barriers_to_cluster();

  // Only the scheduler waits for the grid ahead, since all the others wait for its tiles.
  if (warp >= kConsumerWarps) {
    shrink_registers<40>();
    const int role = warp - kConsumerWarps;
    if (role == 0 && elect_one()) produce(call, shared);
    if (role == 1) {
      wait_for_prior_grid();
      let_next_grid_start();
      Scheduler(call.schedule, shared).run();
    }
    if (role == 2) load_terms(call.schedule, shared);
    if (role == 3 && elect_one()) count_tiles(call.schedule, shared);
  } else {
    grow_registers<232>();
    consume<T, kMayNormHeads>(call.schedule, shared, warp);
  }
}

constexpr int kClearingThreads = 256;

// A memset would keep the chain from starting under the kernel before.
__global__ void __launch_bounds__(kClearingThreads) clear_kernel(uint4* packets, int64_t count) {
  let_next_grid_start();
  wait_for_prior_grid();
  for (int64_t i = blockIdx.x * kClearingThreads + threadIdx.x; i < count; i += gridDim.x * kClearingThreads)
    packets[i] = {};
}

// Within a group, row 2j + e of run q goes to row 8j + 2q + e of the stage, which lane q of a quad sums.
CUtensorMap map_weight(const ChainStep& step) {
  const LinearProblem& problem = step.fused.product;
  const int size = size_of(problem.dtype);
  const int64_t row = problem.weight.row_stride * size;
  const MapAxis axes[] = {{problem.depth, 0, kWgmmaStepBytes / size},
                          {2, row, 2},
                          {4, step.run_stride() * row, 4},
                          {4, 2 * row, 4},
                          {(problem.columns - 3 * step.run_stride()) / kRunColumns, kRunColumns * row, 1}};
  return encode_tensor_map(problem.weight.data, size, axes);
}

template <class T>
void launch_typed(const Launch& launch, const ChainCall& call) {
  const int clusters = lesser(call.schedule.tickets(), launch.context.processors() / kChainCluster);
  const auto run = [&]<auto kKernel>() {
    resident_blocks<kKernel>(launch.context, kThreads, sizeof(ChainShared));
    launch_kernel<kKernel>(launch, {dim3(clusters * kChainCluster), kThreads, sizeof(ChainShared), kChainCluster},
                           call);
  };
  std::ranges::any_of(call.schedule.steps, &ChainStep::normed_units)
      ? run.template operator()<chain_kernel<T, true>>()
      : run.template operator()<chain_kernel<T, false>>();
}

}  // namespace

void launch_chain_kernel(const Launch& launch, const ChainPlan& plan) {
  ChainCall call{.schedule = plan.schedule};
  for (int i = 0; i < plan.schedule.count; ++i) {
    const LinearProblem& problem = plan.schedule.steps[i].fused.product;
    call.maps[i] = {
        map_rows(problem.x.data, size_of(problem.dtype), problem.rows, problem.x.row_stride, problem.depth, kChainRows),
        map_weight(plan.schedule.steps[i])};
  }
  if (const int64_t packets = plan.scratch_words / 4; packets > 0) {
    const int64_t blocks = lesser<int64_t>(ceil_div<int64_t>(packets, kClearingThreads), launch.context.processors());
    launch_kernel<clear_kernel>(launch, {dim3(blocks), kClearingThreads},
                                reinterpret_cast<uint4*>(plan.schedule.counter), packets);
  }
  has_bfloat16(plan.schedule.steps[0].fused) ? launch_typed<BFloat16>(launch, call) : launch_typed<Half>(launch, call);
}

}  // namespace serrate::cuda
