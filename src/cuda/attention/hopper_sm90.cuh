// Attention over long sequences: sm_90a, aligned 16-bit inputs.
//
// Work    One persistent block for each multiprocessor; an item is a slab of 64 rows for each of up to kConsumers.
// Roles   Warpgroup 0   three warps load K, V and Q by TMA; the first also takes the items
//         The others    consumers. While one block's softmax runs, the block before it is multiplied with V.
// Wide    Heads over 64 are bound by the tensor cores. Two consumers run in step and take turns to issue products,
//         and an item's first product with K is issued along with the last one with V of the item before.
// Narrow  Heads up to 64 are bound by memory and exp2. Slabs are dealt to the consumers in rotation, across items,
//         so that several short items run at once. Each consumer passes over the blocks that its slab cannot see.
// Sync    Every consumer goes through every item and stage in order, so that none can mistake a barrier's phase.
// Tails   Ragged maps load zeros past a sequence's end. Masking scores is not enough: 0 * NaN in V is NaN.
#pragma once

#include "cuda/attention/kernels.hpp"
#include "cuda/attention/pipeline_sm90.cuh"
#include "cuda/attention/softmax.cuh"
#include "cuda/attention/staged_bias.cuh"
#include "cuda/device/grid_order.cuh"
#include "cuda/device/mma.cuh"
#include "cuda/device/wgmma_sm90.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

template <class Config>
class HopperConsumer {
  using T = typename Config::Element;
  using QueryTile = typename Config::QueryTile;
  using KeyTile = typename Config::KeyTile;
  using Softmax = OnlineSoftmax<T, Config::kShaped>;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kSteps = Config::kWidth / 16;
  static constexpr bool kQueryInRegisters = Config::kTiles.query_in_registers;

 public:
  __device__ __forceinline__ HopperConsumer(const AttentionCall& call, Pipeline<Config>& pipeline, int consumer)
      : call_(call), pipeline_(pipeline), consumer_(consumer), slab_(consumer) {
    query_at_.stage = consumer;
  }

  __device__ __forceinline__ void run_in_step() {
    if (!wait_item()) return;
    if (consumer_ == 1) pass_turn();
    begin_slab();
    first_block();
    RingCursor<Config::kItemSlots> ended;
    Softmax ended_softmax;
    for (;;) {
      const bool is_first = key_ >= key_end_;
      const bool had_sums = has_sums_;
      if (is_first) {
        ended = item_at_;
        ended_softmax = softmax_;
        item_at_.advance();
        if (!wait_item()) break;
        begin_slab();
      }
      const Rescale rescale = overlap_block(had_sums, is_first);
      if (is_first) {
        store(ended, ended_softmax);
        pipeline_.item_ring.release(ended);
      } else {
        rescale.apply(sums_);
      }
      pack_weights<T>(weights_, scores_);
      has_sums_ = !is_first;
    }
    last_values();
    store(ended, ended_softmax);
    if (consumer_ == 0) wait_turn();
  }

  __device__ __forceinline__ void run_in_rotation() {
    for (; wait_item(); item_at_.advance()) {
      const PostedItem& posted = pipeline_.items[item_at_.stage];
      const int slabs = uniform(posted.item.slabs);
      key_ = uniform(posted.first_key);
      if (slab_ < slabs) {
        begin_slab();
        first_block();
        while (key_ < key_end_) next_block();
        last_values();
        store(item_at_, softmax_);
      }
      skip_blocks(uniform(posted.first_key + posted.blocks * kKeys));
      pipeline_.item_ring.release(item_at_);
      slab_ += slab_ < slabs ? Config::kConsumers - slabs : -slabs;
    }
  }

 private:
  __device__ __forceinline__ bool wait_item() {
    pipeline_.item_ring.wait_full(item_at_);
    return uniform(pipeline_.items[item_at_.stage].item.slabs) != 0;
  }

  __device__ __forceinline__ LaneRows rows(RingCursor<Config::kItemSlots> at) const {
    const int warp = static_cast<int>(threadIdx.x) / kWarpSize % 4;
    return lane_rows(pipeline_.items[at.stage].item, call_.tiling.pack_shift, kSlabRows * slab_ + 16 * warp);
  }

  __device__ __forceinline__ void wait_turn() const {
    if constexpr (Config::kInStep) named_sync(1 + consumer_, 2 * kWarpgroupThreads);
  }
  __device__ __forceinline__ void pass_turn() const {
    if constexpr (Config::kInStep) named_arrive(2 - consumer_, 2 * kWarpgroupThreads);
  }

  // Hands back the blocks that end at or before `end` unread.
  __device__ __forceinline__ void skip_blocks(int end) {
    for (; key_ + kKeys <= end; key_ += kKeys) {
      pipeline_.k_ring.wait_full(key_at_);
      pipeline_.k_ring.release(key_at_);
      pipeline_.v_ring.wait_full(key_at_);
      pipeline_.v_ring.release(key_at_);
      key_at_.advance();
    }
  }

  __device__ __forceinline__ void begin_slab() {
    const PostedItem& posted = pipeline_.items[item_at_.stage];
    const WorkItem& item = posted.item;
    const int count = call_.tiling.slab_queries;
    const VisibleKeys visible =
        visible_keys(call_.problem, item.entry.queries, item.entry.keys, item.query + slab_ * count, count);
    unmasked_ = {uniform(visible.to_all.begin), uniform(visible.to_all.end - kKeys)};
    key_ = uniform(posted.first_key);
    key_end_ = uniform(posted.first_key + posted.blocks * kKeys);
    if constexpr (!Config::kInStep) {
      skip_blocks(lesser(uniform(visible.to_some.begin), key_end_ - 1));
      key_end_ = lesser(uniform(visible.to_some.end), key_end_);
    }
    softmax_ = {};
    has_sums_ = false;
    if (Config::kShaped && call_.bias_aligned) {
      bias_.begin(call_.problem.bias, rows(item_at_));
      bias_.fetch(bias_tile(), key_);
    }
    pipeline_.q_ring.wait_full(query_at_);
    if constexpr (kQueryInRegisters) {
      const uint32_t start = QueryTile::offset(threadIdx.x / kWarpSize % 4 * 16 + lane_index() % 16, lane_index() / 16);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        load_matrices(&query_[4 * step],
                      shared_address(pipeline_.q[query_at_.stage]) + QueryTile::advance(start, 0, step));
      }
    }
  }

  __device__ __forceinline__ uint32_t bias_tile() const {
    return shared_address(pipeline_.bias[threadIdx.x / kWarpSize - 4]);
  }

  __device__ __forceinline__ void issue_scores() {
    const TileOperand<QueryTile, Sum::kAlongRows> queries(shared_address(pipeline_.q) +
                                                          query_at_.stage * QueryTile::kBytes);
    const TileOperand<KeyTile, Sum::kAlongRows> keys(shared_address(pipeline_.k) + key_at_.stage * KeyTile::kBytes);
    pipeline_.k_ring.wait_full(key_at_);
    wait_turn();
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if constexpr (kQueryInRegisters) {
        wgmma<T, 0>(scores_, &query_[4 * step], keys.step(step), step > 0);
      } else {
        wgmma<T, 0, 0>(scores_, queries.step(step), keys.step(step), step > 0);
      }
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void issue_values(bool accumulate) {
    const TileOperand<KeyTile, Sum::kDownRows> values(shared_address(pipeline_.v) + value_at_.stage * KeyTile::kBytes);
    pipeline_.v_ring.wait_full(value_at_);
    pin(sums_);
    pin(weights_);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      wgmma<T, 1>(sums_, &weights_[4 * step], values.step(step), accumulate || step > 0);
    }
    wgmma_commit();
  }

  // Once the scores have arrived: frees their operands and turns them into weights.
  __device__ __forceinline__ Rescale weigh(bool is_first) {
    pin(scores_);
    pipeline_.k_ring.release(key_at_);
    if (kQueryInRegisters ? is_first : key_ + kKeys >= key_end_) {
      pipeline_.q_ring.release(query_at_);
      query_at_.advance(Config::kConsumers);
    }
    if constexpr (Config::kShaped) {
      shape_scores<T>(scores_, call_, rows(item_at_), key_, call_.bias_aligned);
      if (call_.bias_aligned) {
        bias_.add_to(scores_, bias_tile());
        if (key_ + kKeys < key_end_) bias_.fetch(bias_tile(), key_ + kKeys);
      }
    }
    if (key_ < unmasked_.begin || key_ > unmasked_.end) mask_scores(scores_, call_.problem, rows(item_at_), key_);
    const Rescale rescale = softmax_.update(scores_, call_.problem);
    if constexpr (Config::kShaped) drop_weights(scores_, call_.problem, rows(item_at_), key_);
    pin(scores_);
    key_ += kKeys;
    return rescale;
  }

  __device__ __forceinline__ void finish_values() {
    wgmma_wait<0>();
    pin(sums_);
    pin(weights_);
    pipeline_.v_ring.release(value_at_);
  }

  __device__ __forceinline__ void advance_stage() {
    value_at_ = key_at_;
    key_at_.advance();
  }

  __device__ __forceinline__ void first_block() {
    issue_scores();
    pass_turn();
    wgmma_wait<0>();
    weigh(true);
    pack_weights<T>(weights_, scores_);
    advance_stage();
  }

  // Takes the softmax of a new block while the block before it is multiplied with V.
  __device__ __forceinline__ Rescale overlap_block(bool accumulate, bool is_first) {
    issue_scores();
    issue_values(accumulate);
    pass_turn();
    wgmma_wait<1>();
    const Rescale rescale = weigh(is_first);
    // This returns at once, but it is a loop, which keeps ptxas from moving the wait below ahead of the softmax.
    pipeline_.v_ring.wait_full(value_at_);
    finish_values();
    advance_stage();
    return rescale;
  }

  __device__ __forceinline__ void next_block() {
    overlap_block(has_sums_, false).apply(sums_);
    pack_weights<T>(weights_, scores_);
    has_sums_ = true;
  }

  __device__ __forceinline__ void last_values() {
    issue_values(has_sums_);
    finish_values();
  }

  __device__ __forceinline__ void store(RingCursor<Config::kItemSlots> at, const Softmax& softmax) const {
    store_aligned(sums_, softmax, call_.problem, rows(at), pipeline_.items[at.stage].item.entry.first_query);
    __syncwarp();
  }

  const AttentionCall& call_;
  Pipeline<Config>& pipeline_;
  const int consumer_;
  int slab_;  // Which slab of the item falls to this consumer, if the item has that many.
  RingCursor<Config::kItemSlots> item_at_;
  RingCursor<Config::kQuerySlots> query_at_;
  RingCursor<Config::kStages> key_at_;
  RingCursor<Config::kStages> value_at_;
  int key_ = 0;
  int key_end_ = 0;
  KeyRange unmasked_{};  // The first and last starts of a block that needs no mask.
  bool has_sums_ = false;
  Softmax softmax_;
  StagedBias<T, Config::kShaped ? kKeys : 32> bias_;
  uint32_t query_[4 * kSteps];
  float scores_[kKeys / 2];
  uint32_t weights_[kKeys / 4];
  float sums_[Config::kWidth / 2];
};

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, 1)
    attention_hopper(const __grid_constant__ AttentionCall call, const __grid_constant__ HopperMaps maps) {
  extern __shared__ __align__(1024) char shared[];
  auto& pipeline = *reinterpret_cast<Pipeline<Config>*>(shared);
  const int warp = warp_index();
  let_next_grid_start();
  if (warp == 3 && elect_one()) {
    prefetch_map(maps.q.map);
    prefetch_map(maps.k.map);
    prefetch_map(maps.v.map);
    pipeline.initialize();
  }
  WorkReader reader(call);
  if (warp == 0) reader.start();
  publish_barriers();
  if (warp < 4) {
    shrink_registers<Config::kProducerRegisters>();
    if (call.problem.cache.pages) {
      if (warp == 0) take_items_and_load_keys<true>(call, maps.k, pipeline, reader);
      if (warp == 1) load_values<true>(call, maps.v, pipeline);
    } else {
      if (warp == 0) take_items_and_load_keys<false>(call, maps.k, pipeline, reader);
      if (warp == 1) load_values<false>(call, maps.v, pipeline);
    }
    if (warp == 2) load_queries(call, maps.q, pipeline);
    // The stream must not go on while the kernel before still runs.
    if (warp == 3 && blockIdx.x == 0) wait_for_prior_grid();
  } else {
    grow_registers<Config::kConsumerRegisters>();
    HopperConsumer<Config> consumer(call, pipeline, warp / 4 - 1);
    if constexpr (Config::kInStep) {
      consumer.run_in_step();
    } else {
      consumer.run_in_rotation();
    }
  }
}

template <class Config>
void launch_hopper_config(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  static_assert(sizeof(Pipeline<Config>) <= 227 * 1024);
  const AttentionProblem& problem = call.problem;
  constexpr int kColumns = Config::KeyTile::kSwizzleBytes / 2;
  const RaggedBox queries{kColumns, 1 << call.tiling.pack_shift, call.tiling.slab_queries};
  const RaggedBox keys{kColumns, 1, problem.cache.pages ? kPageBoxKeys : Config::kKeys};
  const HopperMaps maps{map_rows(problem.q, problem.heads, problem.head_dim, queries),
                        map_rows(problem.k, problem.kv_heads, problem.head_dim, keys),
                        map_rows(problem.v, problem.kv_heads, problem.value_dim, keys)};
  launch_persistent<attention_hopper<Config>>(launch, most_items, Config::kThreads, sizeof(Pipeline<Config>), call,
                                              maps);
}

template <DType kType>
void launch_hopper(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  with_tile_kind(tile_width(call.problem), call.shapes_scores(), [&](auto width, auto shaped) {
    launch_hopper_config<HopperConfig<ElementOf<kType>, width(), shaped()>>(launch, call, most_items);
  });
}

}  // namespace serrate::cuda
