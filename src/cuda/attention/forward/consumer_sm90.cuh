// A consumer warpgroup of the Hopper attention kernel.
//
// Wide    Heads over 64 are bound by the tensor cores. Two consumers run in step and take turns to issue products,
//         and an item's first product with K is issued along with the last one with V of the item before.
// Narrow  Heads up to 64 are bound by memory and exp2. Q tiles are dealt to the consumers in rotation, across items,
//         so that several short items run at once. Each consumer passes over the blocks that its Q tile cannot see.
//         The spread tiles of wide heads work the same way.
// Sync    Every consumer goes through every item and stage in order, so that none can mistake a barrier's phase.
#pragma once

#include "cuda/attention/common/softmax.cuh"
#include "cuda/attention/forward/pipeline_sm90.cuh"
#include "cuda/attention/forward/staged_bias.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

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
      : call_(call), pipeline_(pipeline), consumer_(consumer), q_tile_(consumer) {
    query_at_.stage = consumer;
  }

  __device__ __forceinline__ void run_in_step() {
    if (!wait_item()) return;
    if (consumer_ == 1) pass_turn();
    begin_q_tile();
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
        begin_q_tile();
      }
      overlap_block(had_sums, is_first, [&](const Rescale& rescale) {
        if (!is_first) return rescale.apply(sums_);
        store(ended, ended_softmax);
        pipeline_.item_ring.release(ended);
      });
      has_sums_ = !is_first;
    }
    last_values();
    store(ended, ended_softmax);
    if (consumer_ == 0) wait_turn();
  }

  __device__ __forceinline__ void run_in_rotation() {
    for (; wait_item(); item_at_.advance()) {
      const PostedItem& posted = pipeline_.items[item_at_.stage];
      const int q_tiles = uniform(posted.item.q_tiles);
      key_ = item_keys().begin;
      if (q_tile_ < q_tiles) {
        begin_q_tile();
        first_block();
        while (key_ < key_end_) next_block();
        last_values();
        store(item_at_, softmax_);
      }
      skip_blocks(item_keys().end);
      pipeline_.item_ring.release(item_at_);
      q_tile_ += q_tile_ < q_tiles ? Config::kConsumers - q_tiles : -q_tiles;
    }
  }

 private:
  __device__ __forceinline__ bool wait_item() {
    pipeline_.item_ring.wait_full(item_at_);
    return uniform(pipeline_.items[item_at_.stage].item.q_tiles) != 0;
  }

  __device__ __forceinline__ LaneRows rows(RingCursor<Config::kItemSlots> at) const {
    const int warp = static_cast<int>(threadIdx.x) / kWarpSize % 4;
    return lane_rows(pipeline_.items[at.stage].item, call_.tiling.pack_shift, kWgmmaRows * q_tile_ + 16 * warp);
  }

  __device__ __forceinline__ void wait_turn() const {
    if (Config::kPingPong && !has_one_consumer<Config>(call_)) named_sync(1 + consumer_, 2 * kWarpgroupThreads);
  }
  __device__ __forceinline__ void pass_turn() const {
    if (Config::kPingPong && !has_one_consumer<Config>(call_)) named_arrive(2 - consumer_, 2 * kWarpgroupThreads);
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

  __device__ __forceinline__ void begin_q_tile() {
    const PostedItem& posted = pipeline_.items[item_at_.stage];
    const WorkItem& item = posted.item;
    const int count = call_.tiling.q_tile_queries;
    const VisibleKeys visible =
        visible_keys(call_.problem, item.entry.queries, item.entry.keys, item.query + q_tile_ * count, count);
    unmasked_ = {uniform(visible.to_all.begin), uniform(visible.to_all.end - kKeys)};
    key_ = item_keys().begin;
    key_end_ = item_keys().end;
    if constexpr (!Config::kPingPong) {
      const KeyRange seen = oriented(visible.to_some);
      skip_blocks(lesser(seen.begin, key_end_ - 1));
      key_end_ = lesser(seen.end, key_end_);
    }
    if constexpr (Config::kAlibi) block_key_ = uniform(posted.descending_key<kKeys>(key_ - item_keys().begin));
    if constexpr (Config::kAlibi) wrapped_key_ = uniform((posted.blocks - 1) * kKeys);
    softmax_ = {};
    has_sums_ = false;
    if constexpr (Config::kAlibi) alibi_.begin(call_, rows(item_at_));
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

  // Under ALiBi, key_ and its bounds are mirrored, so that they still rise.
  __device__ __forceinline__ int block_key() const { return Config::kAlibi ? block_key_ : key_; }
  __device__ __forceinline__ static KeyRange oriented(KeyRange keys) {
    return Config::kAlibi ? KeyRange{uniform(-keys.end), uniform(-keys.begin)}
                          : KeyRange{uniform(keys.begin), uniform(keys.end)};
  }
  __device__ __forceinline__ KeyRange item_keys() const {
    const PostedItem& posted = pipeline_.items[item_at_.stage];
    return oriented({posted.first_key, posted.first_key + posted.blocks * kKeys});
  }

  __device__ __forceinline__ void release_operands(bool is_first) {
    pin(scores_);
    pipeline_.k_ring.release(key_at_);
    if (kQueryInRegisters ? is_first : key_ + kKeys >= key_end_) {
      pipeline_.q_ring.release(query_at_);
      query_at_.advance(Config::kConsumers);
    }
  }

  __device__ __forceinline__ bool needs_mask() const {
    return block_key() < unmasked_.begin || block_key() > unmasked_.end;
  }
  __device__ __forceinline__ int row_gap() const { return 8 >> call_.tiling.pack_shift; }

  // Adds the bias, and returns the exponent that serves if the running maxima hold.
  __device__ __forceinline__ auto begin_weights() {
    if constexpr (Config::kWhole) shape_scores<T>(scores_, call_, rows(item_at_), key_, call_.bias_aligned);
    if constexpr (Config::kShaped) {
      if (!Config::kWhole || call_.bias_aligned) {
        bias_.add_to(scores_, Config::kWhole ? 1 : call_.problem.scale, bias_tile());
        if (key_ + kKeys < key_end_) bias_.fetch(bias_tile(), key_ + kKeys);
      }
    }
    if constexpr (Config::kCapped) {
      return CappedExponent{call_.cap_series};
    } else if constexpr (Config::kAlibi) {
      const int distance = alibi_.distance + block_key_;
      const float step = (distance < 0 ? alibi_.slope : -alibi_.slope) * call_.log2_unit;
      return AlibiExponent{call_.log2_unit,
                           step,
                           {step * static_cast<float>(distance), step * static_cast<float>(distance - row_gap())},
                           fmaxf(step, 0) * static_cast<float>(column_of(kKeys / 2 - 1))};
    } else {
      return Softmax::exponent_of(call_);
    }
  }

  // Whether this lane's scores can go through that exponent.
  __device__ __forceinline__ bool exponent_fits() const {
    if constexpr (Config::kCapped) return is_within(scores_, call_.cap_series.reach);
    if constexpr (Config::kAlibi) {
      const int distance = alibi_.distance + block_key_;
      return (alibi_.slope >= 0) & ((distance <= -kKeys) | (distance >= 8));
    }
    return true;
  }

  // The long way, for a first block, a masked one, or one with a higher score than any before. It leaves in `exponent`
  // what the scores now need.
  template <class Exponent>
  __device__ __forceinline__ Rescale update_row_max(Exponent& exponent, bool fits) {
    if constexpr (Config::kCapped) {
      if (!__all_sync(kAllLanes, fits)) {
        squash_scores<T>(scores_, call_.problem);
        exponent = CappedExponent::scaled(call_.log2_unit);
      }
    }
    if constexpr (Config::kAlibi) subtract_distances(scores_, alibi_.slope, alibi_.distance + block_key_, row_gap());
    if (needs_mask()) mask_scores(scores_, call_.problem, rows(item_at_), block_key());
    const Rescale rescale = softmax_.update_row_max(scores_, after_raising(exponent));
    if constexpr (!Config::kCapped && !Config::kShaped) {
      exponent.unit = softmax_.unfuse_if_huge(scores_, after_raising(exponent)).unit;
    }
    return rescale;
  }

  // The long way puts ALiBi into the scores themselves.
  template <class Exponent>
  __device__ __forceinline__ auto after_raising(const Exponent& exponent) const {
    if constexpr (Config::kAlibi) {
      return ScaledExponent{exponent.unit};
    } else {
      return exponent;
    }
  }

  template <class Exponent>
  __device__ __forceinline__ void weigh(const Exponent& exponent) {
    softmax_.weigh(scores_, exponent);
    if constexpr (Config::kWhole) drop_weights(scores_, call_.problem, rows(item_at_), key_);
    pack_weights<T>(weights_, scores_);
    pin(weights_);
    softmax_.pin_sums();
  }

  __device__ __forceinline__ void finish_values() {
    wgmma_wait<0>();
    pin(sums_);
    pin(weights_);
    pipeline_.v_ring.release(value_at_);
  }

  __device__ __forceinline__ void advance_stage() {
    key_ += kKeys;
    // Keys are only taken out of order when they start at 0.
    if constexpr (Config::kAlibi) block_key_ = block_key_ > 0 ? block_key_ - kKeys : wrapped_key_;
    value_at_ = key_at_;
    key_at_.advance();
  }

  __device__ __forceinline__ void first_block() {
    issue_scores();
    pass_turn();
    wgmma_wait<0>();
    release_operands(true);
    auto exponent = begin_weights();
    update_row_max(exponent, exponent_fits());
    weigh(after_raising(exponent));
    advance_stage();
  }

  // Starts the softmax of a new block while the block before it is multiplied with V. If the running maxima may
  // have changed, as in a first block, it ends with finish(rescale).
  template <class Finish>
  __device__ __forceinline__ void overlap_block(bool accumulate, bool is_first, Finish&& finish) {
    issue_scores();
    issue_values(accumulate);
    pass_turn();
    wgmma_wait<1>();
    release_operands(is_first);
    auto exponent = begin_weights();
    const bool fits = exponent_fits();
    const bool raises =
        is_first || needs_mask() || !__all_sync(kAllLanes, fits & softmax_.row_max_holds(scores_, exponent));
    // A score that sets a running maximum must go through the same series, or its weight would not be 1.
    const bool is_near =
        Config::kCapped && !raises && __all_sync(kAllLanes, is_within(scores_, call_.cap_series.near_reach));
    Rescale rescale;
    if (raises) rescale = update_row_max(exponent, fits);
    // Waiting here, not after the exponentials, lets the sums and the packing run between them.
    finish_values();
    if constexpr (Config::kCapped) {
      is_near ? weigh(NearlyLinearExponent{call_.cap_series}) : weigh(exponent);
    } else if constexpr (Config::kAlibi) {
      raises ? weigh(after_raising(exponent)) : weigh(exponent);
    } else {
      weigh(exponent);
    }
    advance_stage();
    if (raises) finish(rescale);
  }

  __device__ __forceinline__ void next_block() {
    overlap_block(has_sums_, false, [&](const Rescale& rescale) { rescale.apply(sums_); });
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
  int q_tile_;  // Which Q tile of the item falls to this consumer, if the item has that many.
  RingCursor<Config::kItemSlots> item_at_;
  RingCursor<Config::kQuerySlots> query_at_;
  RingCursor<Config::kStages> key_at_;
  RingCursor<Config::kStages> value_at_;
  int key_ = 0;
  int key_end_ = 0;
  KeyRange unmasked_{};  // The first and last starts of a block that needs no mask.
  bool has_sums_ = false;
  Softmax softmax_;
  LaneSlope alibi_;
  int block_key_ = 0;  // Under ALiBi: the first key of the block at key_, and of the one that follows key 0.
  int wrapped_key_ = 0;
  StagedBias<T, Config::kShaped ? kKeys : 32> bias_;
  uint32_t query_[4 * kSteps];
  float scores_[kKeys / 2];
  uint32_t weights_[kKeys / 4];
  float sums_[Config::kWidth / 2];
};

}  // namespace serrate::cuda
