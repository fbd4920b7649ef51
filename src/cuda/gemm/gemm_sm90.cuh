// The Hopper GEMM whose warpgroups share each tile: sm_90a; int8, FP8, float16 and bfloat16.
//
// Work    Persistent blocks. The scheduler says which tiles of the output each takes.
// Roles   First warpgroups  consumers, 64 rows each: the main loop, then the epilogue
//         The next warp     the producer: one thread issues every TMA load, running on from one tile into the next
//         The one after     if there is one, loads what the epilogue needs
// Cluster Two blocks that share an operand each load half of it for both.
// Sync    full[s] passes stage s to the consumers; empty[s] returns it once the whole cluster's have released it.
//
// The policies are the kernel's arguments. Each has a `Shared` struct if it is shown with one.
//
// Scheduler  begin_grid(), which follows ptx/grid_order.cuh
//            produce(shared, ring, cursor, cluster, load) calls load(tile, post) for each tile, on one lane or, with
//              kProducesByWarp, on all of the producer's; post(stage) runs before the tile's first stage is filled
//            consume(shared, ring, cursor, cluster, multiply) calls multiply(tile) for the same tiles, on a consumer
//            A tile has `steps`, and on the consumers' side has_rows(warpgroup).
// Loader     prefetch(); kADown and kBDown, which say whether the summed axis runs down the rows in shared memory
//            load(tile, step, a, b, full, cluster) arrives on `full` and fills a stage
//            load_early(scheduler, shared), if it has that, by the second warp after the producer
// Epilogue   initialize(shared) by one thread; assist(shared, scheduler, cluster) by the warp after the producer
//            Warp(epilogue, shared, store, first row) with begin(tile) before the main loop and write(sums, tile) after
#pragma once

#include "cuda/gemm/main_loop_sm90.cuh"
#include "cuda/gemm/warp_store_sm90.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

struct GemmShape {
  int rows;
  int columns;
  int stages;
  int blocks_per_processor = 1;
  int most_cluster_blocks = 1;
  int producer_warps = 1;
  // If not 0, registers move from the producers to the consumers. Only a whole warpgroup can give them up.
  int producer_registers = 0;
  int consumer_registers = 0;
};

// A Tile holds a GemmShape as kShape.
template <class Element, class Tile>
struct GemmConfig {
  using T = Element;
  static constexpr GemmShape kShape = Tile::kShape;
  static constexpr int kRows = kShape.rows;
  static constexpr int kColumns = kShape.columns;
  static constexpr int kStages = kShape.stages;
  static constexpr int kConsumerWarps = kRows / OutputBox::kRows;
  static constexpr int kThreads = (kConsumerWarps + kShape.producer_warps) * kWarpSize;
};

template <class C, class Scheduler, class Loader, class Epilogue>
struct Gemm {
  using Config = C;
  using Cursor = RingCursor<C::kStages>;

  struct Shared {
    Stages<C::kRows, C::kColumns, C::kStages> stages;
    uint8_t boxes[C::kConsumerWarps][WarpStore::kSharedBytes];
    typename Epilogue::Shared epilogue;
    typename Scheduler::Shared scheduler;
    Ring<C::kStages> ring;
  };
  static_assert(sizeof(Shared) <= kMostSharedBytes);

  Loader loader;
  Epilogue epilogue;
  Scheduler scheduler;
  int32_t cluster_blocks = 1;
  // The steps that the first warpgroup keeps ahead, so that one's epilogue runs under the other's products. It needs a
  // scheduler with kHasEqualTiles, and at least as many steps as stages: with fewer, the leader could signal for two
  // tiles before the other had waited once.
  int32_t lead = 0;

  __device__ __forceinline__ int cluster() const { return C::kShape.most_cluster_blocks == 1 ? 1 : cluster_blocks; }

  __device__ __forceinline__ void produce(Shared& shared) const {
    // One lane alone fills the ring sooner, which a product of a few microseconds feels.
    constexpr bool kByWarp = Scheduler::kProducesByWarp;
    if (!kByWarp && !elect_one()) return;
    Cursor at;
    scheduler.produce(shared.scheduler, shared.ring, at, cluster(), [&](const auto& tile, const auto& post) {
#pragma unroll 1
      for (int step = 0; step < tile.steps; ++step, at.advance()) {
        shared.ring.wait_empty(at);
        if (!kByWarp || elect_one()) {
          if (step == 0) post(at.stage);
          loader.load(tile, step, shared_address(shared.stages.a[at.stage]), shared_address(shared.stages.b[at.stage]),
                      shared.ring.full[at.stage], cluster());
        }
        if constexpr (kByWarp) __syncwarp();
      }
    });
    // A block must not exit while its partner may still arrive on its barriers.
    if (cluster() == 1) return;
    for (int stage = 0; stage < C::kStages; ++stage, at.advance()) shared.ring.wait_empty(at);
  }

  __device__ __forceinline__ void consume(Shared& shared, int warp) const {
    const int warpgroup = warp / 4;
    typename Epilogue::Warp output(epilogue, shared.epilogue, WarpStore(shared.boxes[warp]), warp * OutputBox::kRows);
    Cursor at;
    SumOf<typename C::T> sums[C::kColumns / 2];
    scheduler.consume(shared.scheduler, shared.ring, at, cluster(), [&](const auto& tile) {
      output.begin(tile);
      if (tile.has_rows(warpgroup)) {
        main_loop(shared, at, warpgroup, tile.steps, sums);
      } else {
        skip(shared, at, tile.steps);
      }
      output.write(sums, tile);
    });
    WarpStore::drain();
  }

 private:
  template <class Sums>
  __device__ __forceinline__ void main_loop(Shared& shared, Cursor& at, int warpgroup, int steps, Sums& sums) const {
    using Loop = MainLoop<typename C::T, C::kColumns, Loader::kADown, Loader::kBDown>;
    constexpr int kLeadBarrier = 1;
    const int signal_step = warpgroup == 0 ? lead - 1 : -1;
    if (Scheduler::kHasEqualTiles && warpgroup == 1 && lead > 0) named_sync(kLeadBarrier, 2 * kWarpgroupThreads);
    const auto issued = [&](int step) {
      if (Scheduler::kHasEqualTiles && step == signal_step) named_arrive(kLeadBarrier, 2 * kWarpgroupThreads);
    };
    const auto free = [&](uint32_t stage) { release(shared, stage); };
    if constexpr (std::is_same_v<typename C::T, Float8>) {
      Loop::run_promoting(shared.stages, shared.ring, at, warpgroup * kWgmmaRows, steps, issued, free, sums);
    } else {
      Loop::run(shared.stages, shared.ring, at, warpgroup * kWgmmaRows, steps, issued, free, sums);
    }
  }

  // Leaves the accumulator as it was.
  __device__ __forceinline__ void skip(Shared& shared, Cursor& at, int steps) const {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at.advance()) {
      shared.ring.wait_full(at);
      __syncwarp();
      release(shared, at.stage);
    }
  }

  // By a whole warp, to each block of the cluster.
  __device__ __forceinline__ void release(Shared& shared, uint32_t stage) const {
    if constexpr (C::kShape.most_cluster_blocks == 1) {
      shared.ring.release({stage});
    } else if (lane_index() < cluster_blocks) {
      arrive_in_block(shared.ring.empty[stage], lane_index());
    }
  }
};

template <class G, class C = typename G::Config>
__global__ void __launch_bounds__(C::kThreads, C::kShape.blocks_per_processor)
    gemm_kernel(const __grid_constant__ G gemm) {
  extern __shared__ __align__(1024) uint8_t shared_bytes[];
  auto& shared = *reinterpret_cast<typename G::Shared*>(shared_bytes);
  const int warp = warp_index();
  // The barriers are set up while the grid ahead is still ending.
  if (threadIdx.x == 0) {
    gemm.loader.prefetch();
    gemm.epilogue.initialize(shared.epilogue);
    shared.ring.initialize(C::kConsumerWarps * gemm.cluster());
  }
  __syncwarp();
  gemm.cluster() == 1 ? publish_barriers() : publish_barriers_to_cluster();
  gemm.scheduler.begin_grid();

  constexpr GemmShape kShape = C::kShape;
  if (warp >= C::kConsumerWarps) {
    if constexpr (kShape.producer_registers != 0) shrink_registers<kShape.producer_registers>();
    if (warp == C::kConsumerWarps) gemm.produce(shared);
    if (warp == C::kConsumerWarps + 1) gemm.epilogue.assist(shared.epilogue, gemm.scheduler, gemm.cluster());
    if constexpr (requires { gemm.loader.load_early(gemm.scheduler, shared); }) {
      if (warp == C::kConsumerWarps + 2) gemm.loader.load_early(gemm.scheduler, shared);
    }
  } else {
    if constexpr (kShape.consumer_registers != 0) grow_registers<kShape.consumer_registers>();
    gemm.consume(shared, warp);
  }
}

// `blocks` is a multiple of the cluster's.
template <class G>
void launch_gemm(const Launch& launch, const G& gemm, int blocks) {
  constexpr int kThreads = G::Config::kThreads;
  constexpr int kSharedBytes = sizeof(typename G::Shared);
  resident_blocks<gemm_kernel<G>>(launch.context, kThreads, kSharedBytes);
  launch_kernel<gemm_kernel<G>>(
      launch, {dim3(blocks), kThreads, kSharedBytes, static_cast<unsigned>(gemm.cluster_blocks)}, gemm);
}

}  // namespace serrate::cuda
