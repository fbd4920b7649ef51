// A chain's shared memory, and the four warps that keep its warpgroups fed. chain_sm90.cu says how they work together.
#pragma once

#include "cuda/gemm/chain/tile_sums_sm90.cuh"
#include "cuda/gemm/main_loop_sm90.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/flags.cuh"
#include "cuda/ptx/tma_sm90.cuh"

namespace serrate::cuda::chain {

inline constexpr int kStages = 5;
inline constexpr int kSlots = 4;
inline constexpr int kMailboxes = 16;  // More than the tickets that one block of a cluster can be ahead of the other.
inline constexpr int kStepsAhead = 9;  // Before the end of a tile's loads, the next ticket is drawn.
inline constexpr int kConsumerWarps = 8;
inline constexpr int kThreads = 3 * kWarpgroupThreads;
inline constexpr int kGroupBytes = kGroupColumns * kWgmmaStepBytes;

struct ChainCall {
  struct Maps {
    CUtensorMap x, weight;
  };
  Maps maps[ChainProblem::kMostSteps];
  ChainSchedule schedule;
};

struct Slot {
  TileTerms terms;
  ChainTile tile;
  RingCursor<kStages> first_stage;
  Barrier posted, ready, written, free;
  Barrier exchanged;  // Only a tile that must find its scales arrives, once it has them.
};

struct ChainShared {
  Stages<kChainRows, kChainColumns, kStages> stages;
  Slot slots[kSlots + 1];  // The last is for the rehearsal.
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
      if (ends == 0) wait_for_scales(at.stage ^ 2);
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
        quantizing_ |= (step.finds_scales() ? 1 : 0) << at.stage;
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

  // Many tiles wait for each other's greatest magnitudes. They start more nearly together if a ticket is not drawn
  // until its warpgroup's last tile, the one in this slot, is past that.
  __device__ __forceinline__ void wait_for_scales(uint32_t slot) {
    if ((quantizing_ >> slot & 1) == 0) return;
    shared_.slots[slot].exchanged.wait(exchanged_parities_ >> slot & 1);
    quantizing_ ^= 1 << slot;
    exchanged_parities_ ^= 1 << slot;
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
  uint32_t quantizing_ = 0, exchanged_parities_ = 0;  // A bit for each slot.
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
    const int asking = max(step.depth_steps - kStepsAhead, 0);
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
        if (unit < units)
          multicast_group_box(b + 2 * unit * kGroupBytes, maps.weight, full, groups[unit], i * step_elements);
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
        const char* start =
            static_cast<const char*>(norm.residual.data) + (row * norm.residual.row_stride + tile.columns[0]) * size;
#pragma unroll 1
        for (int byte = 0; byte < tile.units * kUnitColumns * size; byte += 128) prefetch_to_l2(start + byte);
      }
    }
    const bool is_scaled = problem.row_scale || step.fused.rotation || step.form == ChainStep::Form::kGeluToFloat8;
    const FusedRotation& rotation = step.fused.rotation;
    const int within = lane_index() / kRunColumns * step.run_stride() + lane_index() % kRunColumns;
    // Not unrolled: the instruction cache is for the epilogue.
#pragma unroll 1
    for (int term = 0; term < (norm ? TileTerms::kCount : step.lengths ? 3 : is_scaled ? 2 : 1); ++term) {
      const bool is_of_heads = term == TileTerms::kNormScale && !norm;
      const StridedVector vector = is_of_heads ? StridedVector{rotation.query_norm.scale, rotation.query_norm.dtype}
                                   : term == TileTerms::kBias        ? problem.bias
                                   : term == TileTerms::kColumnScale ? problem.column_scale
                                   : term == TileTerms::kNormScale   ? norm.scale
                                                                     : norm.bias;
      const bool is_wide = vector.dtype == DType::kFloat32;
      const auto stride = static_cast<uint64_t>(vector.stride * (is_wide ? 4 : 2));
      uint32_t bits[kTileGroups] = {};
#pragma unroll
      for (int group = 0; group < kTileGroups; ++group) {
        const int column = tile.columns[group] + within;
        const void* start = is_of_heads && column >= rotation.query_norm.end ? rotation.key_norm.scale : vector.data;
        const uint32_t index = is_of_heads ? column & (2 * rotation.pairs - 1) : column;
        const char* address = static_cast<const char*>(start) + index * stride;
        if (!vector || group >= 2 * tile.units) continue;
        bits[group] =
            is_wide ? *reinterpret_cast<const uint32_t*>(address) : *reinterpret_cast<const uint16_t*>(address);
      }
#pragma unroll
      for (int group = 0; group < kTileGroups; ++group) {
        const float value = vector.dtype == DType::kFloat16 ? unpack_pair<Half>(bits[group]).x
                                                            : __uint_as_float(bits[group] << (is_wide ? 0 : 16));
        slot.terms.of_columns[term][group * kGroupColumns + lane_index()] =
            !vector && (term == TileTerms::kNormScale || term == TileTerms::kColumnScale) ? 1 : value;
      }
    }
    if (is_scaled) {
      const auto* scales = static_cast<const uint32_t*>(problem.row_scale.data);
      uint32_t bits[kChainRows / kWarpSize];
#pragma unroll
      for (int i = 0; i < kChainRows / kWarpSize; ++i)
        bits[i] = !problem.row_scale
                      ? __float_as_uint(1)
                      : load_relaxed(scales + min(first_row + i * kWarpSize, last_row) * problem.row_scale.stride);
#pragma unroll
      for (int i = 0; i < kChainRows / kWarpSize; ++i)
        slot.terms.row_scale[i * kWarpSize + lane_index()] = __uint_as_float(bits[i]);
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

}  // namespace serrate::cuda::chain
