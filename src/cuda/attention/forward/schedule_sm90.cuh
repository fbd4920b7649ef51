// The Hopper kernel's schedule policies: how its consumer warpgroups share the items and the tensor cores.
//
// In both, every consumer goes through every item and stage in order, so that none can mistake a barrier's phase.
#pragma once

#include "cuda/attention/common/call.hpp"
#include "cuda/ptx/barrier_sm90.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

// For heads that are bound by the tensor cores. Two consumers share each item, and one runs its softmax under the
// other's products. An item's first product with K is issued along with the last one with V of the item before.
template <bool kShareQTile, bool kMayRunAlone>
struct PingPong {
  static constexpr bool kSkipsBlocks = false;

  // Where items have one Q tile, the second consumer has no work.
  __device__ __forceinline__ static bool has_one_consumer(const AttentionCall& call) {
    return kMayRunAlone && !kShareQTile && call.tiling.item_q_tiles == 1;
  }
  // Each consumer takes a Q tile of every item, even one that lies past the sequence's end.
  __device__ __forceinline__ static int q_tiles_run(const AttentionCall& call, const WorkItem&) {
    return kShareQTile ? 1 : int{call.tiling.item_q_tiles};
  }

  // The right to issue products, which the two hand back and forth.
  __device__ __forceinline__ static void acquire(const AttentionCall& call, int consumer) {
    if (!has_one_consumer(call)) named_sync(1 + consumer, 2 * kWarpgroupThreads);
  }
  __device__ __forceinline__ static void release(const AttentionCall& call, int consumer) {
    if (!has_one_consumer(call)) named_arrive(2 - consumer, 2 * kWarpgroupThreads);
  }

  template <class Consumer>
  __device__ __forceinline__ static void run(Consumer& consumer) {
    auto& at = consumer.at;
    if (!consumer.wait_item()) return;
    if (consumer.index == 1) release(at.call, consumer.index);  // Consumer 0 starts.
    consumer.begin_q_tile();
    consumer.first_block();
    decltype(at.item) ended_item;
    decltype(consumer.weighting) ended_weighting;
    for (;;) {
      // Past an item's last block, move on to the next item, and keep what the ended one's epilogue needs.
      const bool is_first = at.key >= at.key_end;
      const bool had_sums = consumer.has_sums;
      if (is_first) {
        ended_item = at.item;
        ended_weighting = consumer.weighting;
        at.item.advance();
        if (!consumer.wait_item()) break;
        consumer.begin_q_tile();
      }
      // In an item's first block, the product with V is the ended item's last, so the accumulator is its result.
      consumer.next_block(had_sums, is_first, [&](const auto& rescale) {
        if (!is_first) return rescale.apply(consumer.sums);
        consumer.store(ended_item, ended_weighting);
        at.pipeline.item_ring.release(ended_item);
      });
      consumer.has_sums = !is_first;
    }
    consumer.last_values();
    consumer.store(ended_item, ended_weighting);
    if (consumer.index == 0) acquire(at.call, consumer.index);  // Consumer 1's last release must not stay pending.
  }
};

// For heads that are bound by memory and exp2, and for short sequences. Q tiles are dealt to the consumers across
// items, so that several items run at once. Each consumer skips the blocks that its Q tile cannot see.
template <int kConsumers>
struct RoundRobin {
  static constexpr bool kSkipsBlocks = true;

  __device__ __forceinline__ static bool has_one_consumer(const AttentionCall&) { return false; }
  __device__ __forceinline__ static int q_tiles_run(const AttentionCall&, const WorkItem& item) { return item.q_tiles; }
  __device__ __forceinline__ static void acquire(const AttentionCall&, int) {}
  __device__ __forceinline__ static void release(const AttentionCall&, int) {}

  template <class Consumer>
  __device__ __forceinline__ static void run(Consumer& consumer) {
    auto& at = consumer.at;
    for (; consumer.wait_item(); at.item.advance()) {
      const int q_tiles = uniform(at.posted().item.q_tiles);
      at.key = at.item_keys().begin;
      if (at.q_tile < q_tiles) {
        consumer.begin_q_tile();
        consumer.first_block();
        while (at.key < at.key_end) {
          consumer.next_block(consumer.has_sums, false, [&](const auto& rescale) { rescale.apply(consumer.sums); });
          consumer.has_sums = true;
        }
        consumer.last_values();
        consumer.store(at.item, consumer.weighting);
      }
      // A stage is free only when every consumer has released it, read or not.
      consumer.skip_blocks(at.item_keys().end);
      at.pipeline.item_ring.release(at.item);
      at.q_tile += at.q_tile < q_tiles ? kConsumers - q_tiles : -q_tiles;
    }
  }
};

}  // namespace serrate::cuda
