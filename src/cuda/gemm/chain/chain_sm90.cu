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
#define TRACE
#include "cuda/gemm/chain/chain.hpp"
#include "cuda/gemm/chain/epilogue_sm90.cuh"
#include "cuda/gemm/knob.hpp"
#include "cuda/gemm/main_loop_sm90.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/tma_sm90.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kStages = 5;
constexpr int kSlots = 4;
constexpr int kMailboxes = 16;  // More than the tickets that one block of a cluster can be ahead of the other.
constexpr int kConsumerWarps = 8;
constexpr int kThreads = 3 * kWarpgroupThreads;
constexpr int kGroupBytes = kGroupColumns * kWgmmaStepBytes;

struct ChainCall {
  struct Maps {
    CUtensorMap x, weight;
  };
  Maps maps[ChainProblem::kMostSteps];
  ChainSchedule schedule;
  int ahead;
  uint64_t* trace;
};

struct Slot {
  TileTerms terms;
  ChainTile tile;
  RingCursor<kStages> first_stage;
  Barrier posted, ready, written, free;
};

struct ChainShared {
  Stages<kChainRows, kChainColumns, kStages> stages;
  Slot slots[kSlots];
  Ring<kStages> ring;
  Barrier turns[2];
  Barrier wanted;  // The producer is near the end of its tile.
  Barrier mailed[kMailboxes];
  uint2 mail[kMailboxes];  // Tickets, from the cluster's first block to its second.
};
static_assert(sizeof(ChainShared) <= kMostSharedBytes);

__device__ __forceinline__ int cluster_rank() { return static_cast<int>(blockIdx.x % kChainCluster); }

class Scheduler {
 public:
  __device__ __forceinline__ Scheduler(const ChainSchedule& schedule, ChainShared& shared)
      : schedule_(schedule), shared_(shared) {}

  __device__ __forceinline__ void run() {
    RingCursor<kSlots> at;
    RingCursor<kStages> stage;
    // Each warpgroup is told of the end.
    for (int ends = 0, drawn = 0; ends < 2; at.advance(), ++drawn) {
      Slot& slot = shared_.slots[at.stage];
      slot.free.wait(at.parity ^ 1);
      if (ends == 0) shared_.wanted.wait(drawn % 2 ^ 1);
      const ChainTile tile = ends == 0 ? schedule_.tile_of(draw(drawn), cluster_rank()) : ChainTile{};
      if (lane_index() == 0) {
        slot.tile = tile;
        slot.first_stage = stage;
      }
      if (tile.step < 0) {
        ++ends;
      } else {
        const ChainStep& step = schedule_.steps[tile.step];
        const uint32_t passed = stage.stage + step.depth_steps;
        stage = {passed % kStages, stage.parity ^ passed / kStages % 2};
        note_exchange(step, tile.across);
        if (tile.row_block < step.row_blocks) wait_for_conflicts(step, tile.row_block);
      }
      __syncwarp();
      if (lane_index() == 0) slot.posted.arrive();
    }
  }

 private:
  __device__ __forceinline__ int draw(int drawn) {
    if (schedule_.counter == nullptr) return static_cast<int>((blockIdx.x + drawn * gridDim.x) / kChainCluster);
    Barrier& mailed = shared_.mailed[drawn % kMailboxes];
    uint2& mail = shared_.mail[drawn % kMailboxes];
    if (lane_index() == 0 && cluster_rank() == 0) {
      if (is_full_) spin_until([&] { return load_relaxed(schedule_.counter) >= exchange_end_; });
      ticket_ = atomicAdd(schedule_.counter, 1);
      send_to_block(mail, {ticket_, 0}, mailed, 1);
    } else if (lane_index() == 0) {
      mailed.arrive_expecting(sizeof mail);
      mailed.wait(drawn / kMailboxes % 2);
      ticket_ = mail.x;
    }
    return uniform(static_cast<int>(ticket_));
  }

  // A third tile of one exchange would stand behind the first, which waits for it. So other clusters must draw those.
  __device__ __forceinline__ void note_exchange(const ChainStep& step, int across) {
    const uint32_t end = step.exchanges() ? ticket_ - across + step.order.columns : 0;
    is_full_ = end != 0 && end == exchange_end_;
    exchange_end_ = end;
  }

  __device__ __forceinline__ void wait_for_conflicts(const ChainStep& step, int row_block) const {
    if (step.conflict_count == 0) return;
    // Four lanes for each conflict.
    static_assert(4 * ChainStep::kMostConflicts == kWarpSize);
    const bool is_used = lane_index() / 4 < step.conflict_count;
    const Conflict& conflict = step.conflicts[is_used ? lane_index() / 4 : 0];
    const ChainStep& earlier = schedule_.steps[conflict.step];
    const Conflict::Blocks blocks = conflict.blocks_for(row_block, earlier.row_blocks);
    const auto tiles = static_cast<uint32_t>(earlier.order.columns);
#pragma unroll 1
    for (int first = blocks.first + lane_index() % 4; is_used && first < blocks.end; first += 16) {
      spin_until([&] {
        uint32_t least = tiles;
#pragma unroll
        for (int i = 0; i < 16; i += 4) least = min(least, load_relaxed(earlier.done + min(first + i, blocks.end - 1)));
        return least == tiles;
      });
    }
    acquire();
  }

  const ChainSchedule& schedule_;
  ChainShared& shared_;
  uint32_t ticket_ = 0, exchange_end_ = 0;
  bool is_full_ = false;
};

// Calls body(slot) for each of the block's tiles, once it is posted.
template <class Body>
__device__ __forceinline__ void for_each_slot(ChainShared& shared, const Body& body) {
  for (RingCursor<kSlots> at;; at.advance()) {
    Slot& slot = shared.slots[at.stage];
    slot.posted.wait(at.parity);
    if (slot.tile.step < 0) return;
    body(slot, at.parity);
  }
}

// By one thread.
__device__ __forceinline__ void produce(const ChainCall& call, ChainShared& shared) {
  RingCursor<kStages> at;
  for_each_slot(shared, [&](const Slot& slot, uint32_t) {
    const ChainStep& step = call.schedule.steps[slot.tile.step];
    const ChainCall::Maps& maps = call.maps[slot.tile.step];
    const int rank = cluster_rank(), units = slot.tile.units, row = slot.tile.row_block * kChainRows;
    const int step_elements = step.fused.product.is_quantized() ? kWgmmaStepBytes : kWgmmaStepBytes / 2;
    int groups[kTileUnits];
#pragma unroll
    for (int unit = 0; unit < kTileUnits; ++unit) groups[unit] = slot.tile.columns[2 * unit + rank] / kRunColumns;
    if (step.conflict_count > 0) fence_async_proxy_global();
    const int asking = max(step.depth_steps - call.ahead, 0);
#pragma unroll 1
    for (int i = 0; i < step.depth_steps; ++i, at.advance()) {
      shared.ring.wait_empty(at);
      if (i == asking) shared.wanted.arrive();
      Barrier& full = shared.ring.full[at.stage];
      full.arrive_expecting(sizeof shared.stages.a[0] + 2 * units * kGroupBytes);
      load_matrix_box(shared_address(shared.stages.a[at.stage]), maps.x, full, row, i * step_elements);
      const uint32_t b = shared_address(shared.stages.b[at.stage]) + rank * kGroupBytes;
#pragma unroll
      for (int unit = 0; unit < kTileUnits; ++unit) {
        if (unit < units) multicast_group_box(b + 2 * unit * kGroupBytes, maps.weight, full, groups[unit], i * step_elements);
      }
    }
  });
  // A block must not exit while its partner may still arrive on its barriers.
  for (int stage = 0; stage < kStages; ++stage, at.advance()) shared.ring.wait_empty(at);
}

__device__ __forceinline__ void load_terms(const ChainSchedule& schedule, ChainShared& shared) {
  for_each_slot(shared, [&](Slot& slot, uint32_t) {
    const ChainTile& tile = slot.tile;
    const ChainStep& step = schedule.steps[tile.step];
    const LinearProblem& problem = step.fused.product;
    const FusedNorm& norm = step.fused.norm;
    const int first_row = tile.row_block * kChainRows + lane_index(), last_row = static_cast<int>(problem.rows) - 1;
    if (norm.residual.row_stride != 0) {
      const int size = norm.dtype == DType::kFloat32 ? 4 : 2;
#pragma unroll 1
      for (int row = first_row; row <= min(first_row + kChainRows - 1, last_row); row += kWarpSize) {
        const char* start = static_cast<const char*>(norm.residual.data) + (row * norm.residual.row_stride + tile.columns[0]) * size;
#pragma unroll 1
        for (int byte = 0; byte < tile.units * kUnitColumns * size; byte += 128) prefetch_to_l2(start + byte);
      }
    }
    const int within = lane_index() / kRunColumns * step.run_stride() + lane_index() % kRunColumns;
    // Not unrolled: the instruction cache is for the epilogue.
#pragma unroll 1
    for (int term = 0; term < (norm ? TileTerms::kCount : problem.row_scale ? 2 : 1); ++term) {
      const StridedVector& vector = term == TileTerms::kBias ? problem.bias : term == TileTerms::kColumnScale ? problem.column_scale
                                    : term == TileTerms::kNormScale ? norm.scale : norm.bias;
      const bool is_wide = vector.dtype == DType::kFloat32;
      const auto stride = static_cast<uint64_t>(vector.stride * (is_wide ? 4 : 2));
      uint32_t bits[kTileGroups] = {};
#pragma unroll
      for (int group = 0; group < kTileGroups; ++group) {
        const char* address = static_cast<const char*>(vector.data) + static_cast<uint32_t>(tile.columns[group] + within) * stride;
        if (!vector || group >= 2 * tile.units) continue;
        bits[group] = is_wide ? *reinterpret_cast<const uint32_t*>(address) : *reinterpret_cast<const uint16_t*>(address);
      }
#pragma unroll
      for (int group = 0; group < kTileGroups; ++group) {
        const float value = vector.dtype == DType::kFloat16 ? unpack_pair<Half>(bits[group]).x : __uint_as_float(bits[group] << (is_wide ? 0 : 16));
        slot.terms.of_columns[term][group * kGroupColumns + lane_index()] = !vector && term == TileTerms::kNormScale ? 1 : value;
      }
    }
    if (problem.row_scale) {
      const auto* scales = static_cast<const uint32_t*>(problem.row_scale.data);
      uint32_t bits[kChainRows / kWarpSize];
#pragma unroll
      for (int i = 0; i < kChainRows / kWarpSize; ++i) bits[i] = load_relaxed(scales + min(first_row + i * kWarpSize, last_row) * problem.row_scale.stride);
#pragma unroll
      for (int i = 0; i < kChainRows / kWarpSize; ++i) slot.terms.row_scale[i * kWarpSize + lane_index()] = __uint_as_float(bits[i]);
    }
    slot.ready.arrive();
  });
}

// By one thread.
__device__ __forceinline__ void count_tiles(const ChainSchedule& schedule, ChainShared& shared) {
  for_each_slot(shared, [&](Slot& slot, uint32_t parity) {
    const ChainStep& step = schedule.steps[slot.tile.step];
    const int row_block = slot.tile.row_block;
    slot.written.wait(parity);
    slot.free.arrive();
    if (step.done != nullptr && row_block < step.row_blocks) count_and_release(step.done + row_block);
  });
}

__device__ __forceinline__ uint64_t now() { uint64_t t; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t)); return t; }

template <class T>
__device__ __forceinline__ void consume(const ChainSchedule& schedule, ChainShared& shared, int warp, uint64_t* trace) {
  const int warpgroup = warp / 4;
  for (uint32_t taken = 0;; ++taken) {
    Slot& slot = shared.slots[(2 * taken + warpgroup) % kSlots];
    const uint32_t parity = taken / (kSlots / 2) % 2;
    const auto mark = [&](int i) {
#ifdef TRACE
      if (trace && threadIdx.x % 128 == 0 && taken < 64) trace[((blockIdx.x * 2 + warpgroup) * 64 + taken) * 4 + i] = now() << 2 | (slot.tile.step & 3);
#endif
    };
    slot.posted.wait(parity);
    const int index = uniform(slot.tile.step);
    if (index < 0) return;
    const ChainStep& step = schedule.steps[index];
    RingCursor<kStages> at = slot.first_stage;
    at.stage = uniform(static_cast<int>(at.stage));
    const int steps = step.depth_steps;
    const auto issued = [&](int i) {
      if (i == steps - 1 && elect_one()) shared.turns[1 - warpgroup].arrive();
    };
    const auto release = [&](uint32_t stage) {
      if (lane_index() < kChainCluster) arrive_in_block(shared.ring.empty[stage], lane_index());
    };
    const bool has_rows = slot.tile.row_block < step.row_blocks;
    ChainSums sums;
    const auto multiply = [&]<bool kAdds = false, class Element>(Element) {
      // Without a value, each type's accumulators would hold registers all the time.
      SumOf<Element> own[2][kChainColumns / 2] = {};
      if constexpr (kAdds) ChainEpilogue<T>(own, step, slot.tile, slot.terms).start_from_residual();
      mark(0);
      shared.turns[warpgroup].wait((taken + warpgroup + 1) % 2);
      mark(1);
      MainLoop<Element, kChainColumns>::template run<kAdds>(shared.stages, shared.ring, at, 0, steps, issued, release, own[0], own[1]);
#pragma unroll
      for (int i = 0; i < kChainColumns; ++i) sums[i % 2][i / 2] = static_cast<float>(own[i % 2][i / 2]);
    };
    const DType dtype = step.fused.product.dtype;
    if (dtype == DType::kInt8) {
      multiply(int8_t{});
    } else if (dtype == DType::kFloat8) {
      multiply(Float8{});
    } else if (has_rows && starts_from_residual(step.fused)) {
      multiply.template operator()<true>(T{});
    } else {
      multiply(T{});
    }
    mark(2);
    slot.ready.wait(parity);
    if (has_rows) ChainEpilogue<T>(sums, step, slot.tile, slot.terms).run();
    mark(3);
    __syncwarp();
    if (elect_one()) slot.written.arrive();
  }
}

template <class T>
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
    }
    for (Barrier& turn : shared.turns) turn.initialize(kConsumerWarps / 2);
    shared.wanted.initialize(1);
    for (Barrier& mailed : shared.mailed) mailed.initialize(1);
  } else if (warp == 1 && lane_index() < call.schedule.count) {
    prefetch_map(call.maps[lane_index()].x);
    prefetch_map(call.maps[lane_index()].weight);
  }
  __syncwarp();
  publish_barriers_to_cluster();
  wait_for_prior_grid();
  let_next_grid_start();

  if (warp >= kConsumerWarps) {
    shrink_registers<40>();
    const int role = warp - kConsumerWarps;
    if (role == 0 && elect_one()) produce(call, shared);
    if (role == 1) Scheduler(call.schedule, shared).run();
    if (role == 2) load_terms(call.schedule, shared);
    if (role == 3 && elect_one()) count_tiles(call.schedule, shared);
  } else {
    grow_registers<232>();
    consume<T>(call.schedule, shared, warp, call.trace);
  }
}

constexpr int kClearingThreads = 256;

// A memset would keep the chain from starting under the kernel before.
__global__ void __launch_bounds__(kClearingThreads) clear_kernel(uint4* packets, int64_t count) {
  let_next_grid_start();
  wait_for_prior_grid();
  for (int64_t i = blockIdx.x * kClearingThreads + threadIdx.x; i < count; i += gridDim.x * kClearingThreads) packets[i] = {};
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
  resident_blocks<chain_kernel<T>>(launch.context, kThreads, sizeof(ChainShared));
  launch_kernel<chain_kernel<T>>(launch, {dim3(clusters * kChainCluster), kThreads, sizeof(ChainShared), kChainCluster},
                                 call);
}

}  // namespace

void launch_chain_kernel(const Launch& launch, const ChainPlan& plan) {
  ChainCall call{.schedule = plan.schedule};
  call.ahead = knob("K_AHEAD", 6);
  if (const char* t = getenv("K_TRACE"); t && plan.schedule.count == 4) call.trace = reinterpret_cast<uint64_t*>(atoll(t));
  for (int i = 0; i < plan.schedule.count; ++i) {
    const LinearProblem& problem = plan.schedule.steps[i].fused.product;
    call.maps[i] = {map_rows(problem.x.data, size_of(problem.dtype), problem.rows, problem.x.row_stride, problem.depth,
                             kChainRows),
                    map_weight(plan.schedule.steps[i])};
  }
  if (const int64_t packets = plan.scratch_words / 4; packets > 0) {
    const int64_t blocks = lesser<int64_t>(ceil_div<int64_t>(packets, kClearingThreads), launch.context.processors());
    launch_kernel<clear_kernel>(launch, {dim3(blocks), kClearingThreads}, reinterpret_cast<uint4*>(plan.schedule.counter),
                                packets);
  }
  has_bfloat16(plan.schedule.steps[0].fused) ? launch_typed<BFloat16>(launch, call) : launch_typed<Half>(launch, call);
}

}  // namespace serrate::cuda
