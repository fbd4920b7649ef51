// The steps of a consumer warpgroup of the Hopper attention kernel. Its schedule says in which order they run; its
// mask, score_mod and weighting turn a block's dot products into weights.
#pragma once

#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/forward/float8_sm90.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/wgmma_bytes_sm90.cuh"

namespace serrate::cuda {

// Where a consumer stands: an item, one of its Q tiles, and a block of keys.
template <class Config>
struct Position {
  static constexpr int kKeys = Config::kKeys;
  static constexpr bool kDescends = Config::ScoreMod::kDescends;
  static constexpr bool kScalesRows = Config::kConvertsQueries;

  const AttentionCall& call;
  Pipeline<Config>& pipeline;
  int q_tile;  // The one that falls to this consumer, if the item has that many.
  RingCursor<Config::kItemSlots> item;
  // Where blocks descend, these two are mirrored, so that they still rise.
  int key = 0;
  int key_end = 0;
  int descending_key = 0;  // Then, the block's true first key, and that of the block that follows key 0.
  int wrapped_key = 0;

  __device__ __forceinline__ const PostedItem& posted() const { return pipeline.items[item.stage]; }
  __device__ __forceinline__ int first_key() const { return kDescends ? descending_key : key; }
  __device__ __forceinline__ bool is_last_block() const { return key + kKeys >= key_end; }

  __device__ __forceinline__ LaneRows rows_of(RingCursor<Config::kItemSlots> at) const {
    const int warp = static_cast<int>(threadIdx.x) / kWarpSize % 4;
    return lane_rows(pipeline.items[at.stage].item, call.tiling.pack_shift, kWgmmaRows * q_tile + 16 * warp);
  }
  __device__ __forceinline__ LaneRows rows() const { return rows_of(item); }

  // A Q tile past the sequence's end takes that of the last.
  __device__ __forceinline__ MaskRange mask_range() const {
    return call.mask_ranges ? pipeline.mask_ranges[item.stage][lesser(q_tile, posted().item.q_tiles - 1)]
                            : MaskRange::any();
  }

  __device__ __forceinline__ uint32_t bias_tile() const {
    return shared_address(pipeline.bias[threadIdx.x / kWarpSize - 4]);
  }

  __device__ __forceinline__ static KeyRange oriented(KeyRange keys) {
    return kDescends ? KeyRange{uniform(-keys.end), uniform(-keys.begin)}
                     : KeyRange{uniform(keys.begin), uniform(keys.end)};
  }
  __device__ __forceinline__ KeyRange item_keys() const {
    return oriented({posted().first_key, posted().first_key + posted().blocks * kKeys});
  }

  __device__ __forceinline__ void advance_block() {
    key += kKeys;
    // Keys are only taken out of order when they start at 0.
    if constexpr (kDescends) descending_key = descending_key > 0 ? descending_key - kKeys : wrapped_key;
  }
};

template <class Config>
class HopperConsumer {
  using T = typename Config::Element;
  using Schedule = typename Config::Schedule;
  using Weighting = typename Config::Weighting;
  using QueryTile = typename Config::QueryTile;
  using KeyTile = typename Config::KeyTile;
  using ValueTile = typename Config::ValueTile;
  static constexpr int kKeys = Config::kKeys;
  using KeyElement = typename Config::KeyElement;
  static constexpr int kSteps = Config::kKeyWidth * sizeof(KeyElement) / 32;
  static constexpr int kParts = Config::kTiles.parts;
  static constexpr int kColumns = Config::kValueWidth / kParts;
  // One product must fit in the registers that a thread has at the launch.
  static constexpr int kProductColumns = Config::kConvertsValues ? lesser(kColumns, 128) : kColumns;
  static constexpr bool kQueryInRegisters = Config::kTiles.query_in_registers;
  static constexpr bool kHasFloat8Weights = Config::kHasFloat8Weights;
  static constexpr int kSums = (kColumns + (kHasFloat8Weights ? kRowsOfOnes : 0)) / 2;

 public:
  __device__ __forceinline__ HopperConsumer(const AttentionCall& call, Pipeline<Config>& pipeline, int consumer)
      : index(consumer), at{call, pipeline, kParts > 1 ? 0 : consumer}, pipeline_(pipeline) {
    query_at_.stage = at.q_tile;
    if constexpr (kHasFloat8Weights) block_sums.clear(sums);
  }

  // False once the work has run out.
  __device__ __forceinline__ bool wait_item() {
    pipeline_.item_ring.wait_full(at.item);
    return uniform(at.posted().item.q_tiles) != 0;
  }

  // Hands back the blocks that end at or before `end` unread.
  __device__ __forceinline__ void skip_blocks(int end) {
    for (; at.key + kKeys <= end; at.key += kKeys) {
      pipeline_.k_ring.wait_full(key_at_);
      pipeline_.k_ring.release(key_at_);
      pipeline_.v_ring.wait_full(key_at_);
      pipeline_.v_ring.release(key_at_);
      key_at_.advance();
    }
  }

  __device__ __forceinline__ void begin_q_tile() {
    // Find the keys that the tile sees, and go to the first block of them.
    const PostedItem& posted = at.posted();
    const WorkItem& item = posted.item;
    const int count = at.call.tiling.q_tile_queries;
    const VisibleKeys visible = Config::Mask::visible(at, item.query + at.q_tile * count, count);
    mask.begin_q_tile(at, visible);
    at.key = at.item_keys().begin;
    at.key_end = at.item_keys().end;
    if constexpr (Schedule::kSkipsBlocks) {
      const KeyRange seen =
          at.oriented(Config::ScoreMod::kHasRanges ? overlap(visible.to_some, at.mask_range().shown) : visible.to_some);
      skip_blocks(lesser(seen.begin, at.key_end - 1));
      at.key_end = lesser(seen.end, at.key_end);
    }
    if constexpr (Config::ScoreMod::kDescends) {
      at.descending_key = uniform(posted.descending_key<kKeys>(at.key - at.item_keys().begin));
      at.wrapped_key = uniform((posted.blocks - 1) * kKeys);
    }
    // The policies start their own loads before the wait for Q.
    weighting = {};
    has_sums = false;
    score_mod.begin_q_tile(at);
    pipeline_.q_ring.wait_full(query_at_);
    if constexpr (kQueryInRegisters) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) load_matrices(&query_[4 * step], query_address(step));
    }
    if constexpr (Config::kConvertsQueries) convert_queries();
    if constexpr (Config::kConvertsValues) score_mod.fold_scales(at);
  }

  // The prologue: one block's weights, with no product with V to hide them under.
  __device__ __forceinline__ void first_block() {
    issue_scores();
    Schedule::release(at.call, index);
    wgmma_wait<0>();
    release_operands(true);
    weighting.first_block(*this);
  }

  // The main loop's step. correct(rescale) is for the accumulator, which by then holds the block before.
  template <class Correct>
  __device__ __forceinline__ void next_block(bool accumulate, bool is_first, Correct&& correct) {
    // Issue Q K^T for this block, and P V for the one before. Then the tensor cores are the other consumer's.
    issue_scores();
    issue_values(accumulate);
    Schedule::release(at.call, index);
    // Wait for the scores alone, which frees K's stage.
    wgmma_wait<1>();
    release_operands(is_first);
    // The maxima are checked under P V. The new weights replace its operand, so they wait for it.
    weighting.next_block(
        *this, is_first, [&] { finish_values(); }, correct);
  }

  __device__ __forceinline__ void advance_block() {
    at.advance_block();
    value_at_ = key_at_;
    key_at_.advance();
  }

  // The tail: P V for the last block.
  __device__ __forceinline__ void last_values() {
    issue_values(has_sums);
    finish_values();
    if constexpr (kHasFloat8Weights) block_sums.add_to(sums);
  }

  __device__ __forceinline__ void store(RingCursor<Config::kItemSlots> item, const Weighting& state) {
    const AttentionProblem& problem = at.call.problem;
    const PostedItem& posted = pipeline_.items[item.stage];
    const auto store_rows = [&](const auto& rows) {
      store_aligned(sums, rows, problem, at.rows_of(item), posted.item.entry.first_query, first_column());
    };
    if constexpr (kHasFloat8Weights) {
      store_rows(ScaledRows<Weighting>{state.with_totals(sums), problem.cache.v_scales[posted.kv_head]});
      block_sums.clear(sums);
    } else if constexpr (Config::kConvertsValues) {
      store_rows(ScaledRows<Weighting>{state, problem.cache.v_scales[posted.kv_head]});
    } else {
      store_rows(state);
    }
    __syncwarp();
  }

  const int index;
  Position<Config> at;
  typename Config::Mask mask;
  typename Config::ScoreMod score_mod;
  Weighting weighting;
  bool has_sums = false;
  float scores[kKeys / 2];
  uint32_t weights[kKeys / 8 * sizeof(typename Config::ValueElement)];
  float sums[kSums];
  BlockSums<kSums> block_sums;  // With FP8 weights.

 private:
  __device__ __forceinline__ int first_column() const { return kParts > 1 ? index * kColumns : 0; }

  __device__ __forceinline__ uint32_t query_address(int step) const {
    const uint32_t start = QueryTile::offset(threadIdx.x / kWarpSize % 4 * 16 + lane_index() % 16, lane_index() / 16);
    return shared_address(pipeline_.q[query_at_.stage]) + QueryTile::advance(start, 0, step);
  }

  // From bfloat16 to float16, where they lie.
  __device__ __forceinline__ void convert_queries() {
    const auto for_each_word = [&](bool changes, const auto& visit) {
#pragma unroll(kQueryInRegisters ? kSteps : 4)
      for (int step = 0; step < kSteps; ++step) {
        uint32_t* const words = &query_[kQueryInRegisters ? 4 * step : 0];
        if (!kQueryInRegisters) load_matrices(words, query_address(step));
#pragma unroll
        for (int i = 0; i < 4; ++i) visit(words[i], i % 2);
        if (!kQueryInRegisters && changes) store_matrices(query_address(step), words[0], words[1], words[2], words[3]);
      }
    };
    HalfRange ranges[2];
    for_each_word(false, [&](uint32_t word, int row) { ranges[row].add(word); });
    const HalfScale scales[] = {HalfScale(quad_max(ranges[0].largest())), HalfScale(quad_max(ranges[1].largest()))};
    for_each_word(true, [&](uint32_t& word, int row) { word = scales[row].convert(word); });
    score_mod.scale_rows(scales[0].unit, scales[1].unit);
    if constexpr (!kQueryInRegisters) {
      constexpr int kFirstBarrier = 3;  // After the schedule's.
      fence_async_proxy();
      named_sync(kFirstBarrier + index, kWarpgroupThreads);
    }
  }

  __device__ __forceinline__ void issue_scores() {
    // The only slot is 0, by a way that hides it: descriptors that never change would be kept, and spilled.
    const uint32_t slot = Config::kQuerySlots == 1 ? key_at_.stage / Config::kStages : query_at_.stage;
    const TileOperand<QueryTile, Sum::kAlongRows> queries(shared_address(pipeline_.q) + slot * QueryTile::kBytes);
    const TileOperand<KeyTile, Sum::kAlongRows> keys(shared_address(pipeline_.k) + key_at_.stage * KeyTile::kBytes);
    pipeline_.k_ring.wait_full(key_at_);
    Schedule::acquire(at.call, index);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if constexpr (kQueryInRegisters) {
        wgmma<KeyElement, 0>(scores, &query_[4 * step], keys.step(step), step > 0);
      } else {
        wgmma<KeyElement, 0, 0>(scores, queries.step(step), keys.step(step), step > 0);
      }
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void issue_values(bool) requires kHasFloat8Weights {
    const TileOperand<ValueTile, Sum::kAlongRows> values(shared_address(pipeline_.v) +
                                                         value_at_.stage * ValueTile::kBytes);
    pipeline_.v_ring.wait_full(value_at_);
    pin(weights);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kKeys / 32; ++step)
      wgmma_float8(block_sums.sums, &weights[4 * step], values.step(step), step > 0);
    wgmma_commit();
  }

  __device__ __forceinline__ void issue_values(bool accumulate) {
    const TileOperand<ValueTile, Sum::kDownRows> values(
        shared_address(pipeline_.v) + value_at_.stage * ValueTile::kBytes + first_column() * kKeys * sizeof(T));
    pipeline_.v_ring.wait_full(value_at_);
    pin(sums);
    pin(weights);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int column = 0; column < kColumns; column += kProductColumns) {
        wgmma<typename Config::ValueElement, 1>(
            reinterpret_cast<float(&)[kProductColumns / 2]>(sums[column / 2]), &weights[4 * step],
            values.step(step) + (column * kKeys * sizeof(T) >> 4), accumulate || step > 0);
      }
    }
    wgmma_commit();
  }

  // Q's slot is free once it is in registers, or else after the last block.
  __device__ __forceinline__ void release_operands(bool is_first) {
    pin(scores);
    pipeline_.k_ring.release(key_at_);
    if (kQueryInRegisters ? is_first : at.is_last_block()) {
      pipeline_.q_ring.release(query_at_);
      query_at_.advance(Config::kQTiles);
    }
  }

  __device__ __forceinline__ void finish_values() {
    wgmma_wait<0>();
    pin(kHasFloat8Weights ? block_sums.sums : sums);
    pin(weights);
    pipeline_.v_ring.release(value_at_);
  }

  Pipeline<Config>& pipeline_;
  RingCursor<Config::kQuerySlots> query_at_;
  RingCursor<Config::kStages> key_at_;
  RingCursor<Config::kStages> value_at_;
  uint32_t query_[4 * kSteps];
};

}  // namespace serrate::cuda
