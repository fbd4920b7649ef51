// The gradients of long sequences: sm_90a, aligned 16-bit inputs, scores that take only a scale and a mask.
//
// Work    One persistent block for each multiprocessor walks the items of work.hpp.
// Roles   Warpgroup 0      warp 0 takes the items and posts their steps; warp 1 loads by TMA; warp 2 waits for other
//                          blocks' shares of grad_q, and warp 3 reports this block's
//         Warpgroups 1, 2  consumers. Each has half of the columns of grad_q, and for that needs all of dS.
// Scores  They are transposed, a key in each row. For heads up to 128, a consumer has 64 of the 128 keys, and P and dS
//         enter the products for grad_v and grad_k from its registers.
// Wide    Wider heads have 64 keys. A consumer has half of the queries' scores, and half of each gradient's columns.
// Sync    The consumers meet only at scores_stored, so one's products run under the other's exponentials. Whoever
//         passes that barrier knows that both have finished the step before, and so the other tile of scores.
// Tails   Ragged maps load zeros past a sequence's end.
#pragma once

#include "cuda/attention_backward/kernels.hpp"
#include "cuda/attention_backward/pipeline_sm90.cuh"
#include "cuda/device/batch_tma_sm90.cuh"
#include "cuda/device/grid_order.cuh"
#include "cuda/device/wgmma_sm90.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda::backward {

template <class Config>
class HopperConsumer {
  using T = typename Config::Element;
  using QueryTile = typename Config::QueryTile;
  using KeyTile = typename Config::KeyTile;
  using ValueTile = typename Config::ValueTile;
  using ScoreTile = typename Config::ScoreTile;
  static constexpr bool kSplitsKeys = Config::kSplitsKeys;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kScoreQueries = Config::kScoreQueries;
  static constexpr int kKeyColumns = kSplitsKeys ? kWidth : kWidth / 2;
  using Scores = float[kScoreQueries / 2];
  using Packed = uint32_t[kScoreQueries / 4];
  using KeySums = float[kKeyColumns / 2];
  using QuerySums = float[kWidth / 4];
  using Share = SharedSum<kWidth / 4>;

  // A step, and where its operands are.
  struct Place {
    RingCursor<kStepSlots> step;
    RingCursor<Config::kQueryStages> queries;
    RingCursor<Config::kKeyStages> keys;
    uint32_t flags = 0;
  };

 public:
  __device__ __forceinline__ HopperConsumer(const BackwardCall& call, Pipeline<Config>& pipeline, int warp)
      : call_(call), problem_(call.problem.forward), pipeline_(pipeline), consumer_(warp / 4), strip_(warp % 4 * 16) {}

  __device__ __forceinline__ void run_overlapped() {
    // With one stage of keys, a tile must end before the next can load.
    constexpr uint32_t kBreaks = kNoMoreSteps | (Config::kKeyStages == 1 ? kOpensKeys : 0);
    Place next;
    next.flags = uniform(peek_flags(next));
    while (next.flags != kNoMoreSteps) {
      Place held;
      overlap<false, true>(held, next);
      while ((next.flags & kBreaks) == 0) overlap<true, true>(held, next);
      overlap<true, false>(held, next);
    }
  }

  __device__ __forceinline__ void run_singly() {
    Place at;
    for (at.flags = uniform(peek_flags(at)); at.flags != kNoMoreSteps;) {
      Scores scores, dots;
      Packed weights, gradients;
      issue_scores(at, scores);
      load_minus_delta(at, dots);
      issue_dots(at, dots);
      weigh<1>(at, scores);
      hold_order(at);
      wgmma_wait<0>();
      pin(dots);
#pragma unroll
      for (int i = 0; i < kScoreQueries / 2; ++i) dots[i] *= scores[i];
      pack_weights<T>(gradients, dots);
      pack_weights<T>(weights, scores);
      if constexpr (!kSplitsKeys) put(score_tile(at, kWeights), weights);
      share_gradients(at, gradients);
      QuerySums grad_q;
      start_share(at, grad_q);
      if constexpr (kSplitsKeys) {
        issue_key_sums(at, grad_v_, kWeights, weights);
        issue_query_sums(at, grad_q);
        issue_key_sums(at, grad_k_, kGradients, gradients);
      } else {
        issue_query_sums(at, grad_q);
        issue_key_sums(at, grad_v_, kWeights);
        issue_key_sums(at, grad_k_, kGradients);
      }
      const Step::Share share = step(at).share;
      wgmma_wait<kSplitsKeys ? 1 : 2>();
      add_share(at, share, grad_q);
      if constexpr (Config::kStaged) fence_async_proxy();
      const Place next = after(at);
      const uint32_t flags = peek_flags(next);
      wgmma_wait<0>();
      pin(grad_k_);
      pin(grad_v_);
      if constexpr (kSplitsKeys) {
        pin(weights);
        pin(gradients);
      }
      pipeline_.query_ring.release(at.queries);
      if (at.flags & kClosesKeys) close_keys(at);
      end_step(at);
      at = next;
      at.flags = uniform(flags);
    }
  }

 private:
  enum ScoreKind { kGradients, kWeights };

  // Ends the held step, whose dS is in shared memory, and begins the next, which is then held. The tensor cores always
  // have work: grad_q and grad_k under the exponentials, dO V^T under the share's way out, and grad_v under dS.
  template <bool kEnds, bool kBegins>
  __device__ __forceinline__ void overlap(Place& held, Place& next) {
    Scores scores, dots;
    Packed weights;
    QuerySums grad_q;
    if constexpr (kEnds) start_share(held, grad_q);
    if constexpr (kBegins) issue_scores(next, scores);
    if constexpr (kEnds) {
      issue_query_sums(held, grad_q);
      issue_key_sums(held, grad_k_, kGradients);
    }
    const bool closes = kEnds && (!kBegins || (Config::kKeyStages > 1 && (held.flags & kClosesKeys)));
    if constexpr (kBegins) {
      weigh<kEnds ? 2 : 0>(next, scores);
      pack_weights<T>(weights, scores);
      demand(weights, next.flags);
      if (closes) close_keys(held);
      load_minus_delta(next, dots);
      issue_dots(next, dots);
      issue_key_sums(next, grad_v_, kWeights, weights);
    }
    if constexpr (kEnds) {
      const Step::Share share = step(held).share;
      wgmma_wait<kBegins ? 3 : 1>();
      add_share(held, share, grad_q);
    }
    if constexpr (kBegins) {
      const Place following = after(next);
      const uint32_t flags = peek_flags(following);
      wgmma_wait<1>();
      pin(dots);
      if constexpr (kEnds) pipeline_.query_ring.release(held.queries);
      Packed gradients;
#pragma unroll
      for (int i = 0; i < kScoreQueries / 4; ++i) {
        const float2 pair = unpack_pair<T>(weights[i]);
        gradients[i] = pack_pair<T>(pair.x * dots[2 * i], pair.y * dots[2 * i + 1]);
      }
      share_gradients(next, gradients);
      if constexpr (kEnds) end_step(held);
      held = next;
      next = following;
      next.flags = uniform(flags);
      wgmma_wait<0>();
      pin(weights);
      pin(grad_k_);
      pin(grad_v_);
    } else {
      close_keys(held);
      pipeline_.query_ring.release(held.queries);
      if constexpr (Config::kStaged) fence_async_proxy();
      end_step(held);
    }
  }

  __device__ __forceinline__ const Step& step(const Place& at) const { return pipeline_.steps[at.step.stage]; }

  __device__ __forceinline__ uint32_t peek_flags(const Place& at) const {
    pipeline_.step_ring.wait_full(at.step);
    return step(at).flags;
  }

  // Without its flags.
  __device__ __forceinline__ static Place after(Place at) {
    at.step.advance();
    at.queries.advance();
    if (at.flags & kClosesKeys) at.keys.advance();
    return at;
  }

  // This returns at once, but it is a loop, which keeps ptxas from moving a wait for products ahead of other work.
  __device__ __forceinline__ void hold_order(const Place& at) const { pipeline_.step_ring.wait_full(at.step); }

  // Stores that never happen. Without them ptxas finishes P only after dO V^T has begun, and runs out of registers.
  __device__ __forceinline__ static void demand(const Packed& words, uint32_t flags) {
#pragma unroll
    for (int i = 0; i < kScoreQueries / 4; i += 4) {
      asm volatile(
          "{ .reg .pred p; setp.eq.s32 p, %0, -1; @p st.volatile.shared.v4.b32 [%0], {%1, %2, %3, %4}; }" ::"r"(flags),
          "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
          : "memory");
    }
  }

  __device__ __forceinline__ void end_step(const Place& at) const {
    __syncwarp();
    if (elect_one()) pipeline_.share_added[at.step.stage].arrive();
  }

  __device__ __forceinline__ int first_key() const { return Config::first_key(consumer_); }
  __device__ __forceinline__ int first_query() const { return Config::first_query(consumer_); }

  __device__ __forceinline__ static uint32_t key_stage(const Place& at, const void* tiles) {
    return shared_address(tiles) + (Config::kKeyStages > 1 ? at.keys.stage * KeyTile::kBytes : 0);
  }
  __device__ __forceinline__ static uint32_t query_stage(const Place& at, const void* tiles) {
    return shared_address(tiles) + at.queries.stage * QueryTile::kBytes;
  }
  __device__ __forceinline__ uint32_t score_tile(const Place& at, ScoreKind kind) const {
    return shared_address(pipeline_.scores) + at.step.stage % 2 * sizeof pipeline_.scores[0] + kind * ScoreTile::kBytes;
  }

  template <class Tile>
  __device__ __forceinline__ void issue_along_rows(Scores& dots, uint32_t key_tile, uint32_t query_tile,
                                                   bool accumulate) const {
    const TileOperand<Tile, Sum::kAlongRows> keys(key_tile + first_key() * Tile::kSwizzleBytes);
    const TileOperand<QueryTile, Sum::kAlongRows> queries(query_tile + first_query() * QueryTile::kSwizzleBytes);
    wgmma_begin();
#pragma unroll
    for (int part = 0; part < kWidth / 16; ++part) {
      wgmma<T, 0, 0>(dots, keys.step(part), queries.step(part), accumulate || part > 0);
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void issue_scores(const Place& at, Scores& scores) const {
    if (at.flags & kOpensKeys) pipeline_.key_ring.wait_full(at.keys);
    pipeline_.query_ring.wait_full(at.queries);
    issue_along_rows<KeyTile>(scores, key_stage(at, pipeline_.k), query_stage(at, pipeline_.q), false);
  }

  __device__ __forceinline__ void load_minus_delta(const Place& at, Scores& dots) const {
    const float* first = pipeline_.terms[at.queries.stage].minus_delta + first_query() + lane_column();
#pragma unroll
    for (int i = 0; i < kScoreQueries / 2; i += 2) {
      // Both rows load the same pair. A copy between accumulators would make ptxas wait for the products in flight.
      asm volatile("ld.volatile.shared.v2.f32 {%0, %1}, [%2];"
                   : "=f"(dots[i]), "=f"(dots[i + 1])
                   : "r"(shared_address(first) + 4 * column_of(i))
                   : "memory");
    }
  }

  __device__ __forceinline__ void issue_dots(const Place& at, Scores& dots) const {
    pin(dots);
    issue_along_rows<ValueTile>(dots, key_stage(at, pipeline_.v), query_stage(at, pipeline_.grad_out), true);
  }

  // Hides the keys that are outside a query's window or past the sequence's end.
  __device__ __forceinline__ void mask(const Place& at, Scores& scores) const {
    const uint32_t flags = at.flags >> consumer_;
    if ((flags & (kMasksEarly | kMasksLate)) == 0) return;
    const int key = first_key() + strip_ + lane_index() / 4;
    const int lead = step(at).lead + key - first_query() - lane_column();
    if (flags & kMasksEarly) {
      const int keys_left = step(at).keys_left;
#pragma unroll
      for (int i = 0; i < kScoreQueries / 2; ++i) {
        const int row = 8 * row_of(i);
        const int begin = key + row < keys_left ? lead + row - problem_.window_right : kScoreQueries;
        if (column_of(i) < begin) scores[i] = -INFINITY;
      }
    }
    if (flags & kMasksLate) {
#pragma unroll
      for (int i = 0; i < kScoreQueries / 2; ++i) {
        if (column_of(i) - 8 * row_of(i) > lead + problem_.window_left) scores[i] = -INFINITY;
      }
    }
  }

  // Waits for the scores, after which kPending groups were issued, and turns them into P.
  template <int kPending>
  __device__ __forceinline__ void weigh(const Place& at, Scores& scores) const {
    float lse[kScoreQueries / 4];
    const float* first = pipeline_.terms[at.queries.stage].lse + first_query() + 2 * lane_column();
#pragma unroll
    for (int i = 0; i < kScoreQueries / 4; i += 4) {
      const float4 word = *reinterpret_cast<const float4*>(first + 4 * i);
      memcpy(&lse[i], &word, sizeof word);
    }
    wgmma_wait<kPending>();
    pin(scores);
    mask(at, scores);
    const float scale = problem_.scale * kLog2E;
#pragma unroll
    for (int i = 0; i < kScoreQueries / 2; ++i) scores[i] = exp2_fast(fmaf(scores[i], scale, -lse[i / 4 * 2 + i % 2]));
    pin(scores);
  }

  __device__ __forceinline__ void put(uint32_t tile, const Packed& words) const {
    const uint32_t start =
        ScoreTile::offset(first_key() + strip_ + lane_index() % 16, lane_index() / 16) ^ (2 * first_query());
#pragma unroll
    for (int run = 0; run < kScoreQueries / 16; ++run) {
      const uint32_t* own = &words[4 * run];
      store_matrices(tile + ScoreTile::advance(start, 0, run), own[0], own[1], own[2], own[3]);
    }
  }

  __device__ __forceinline__ void share_gradients(const Place& at, const Packed& gradients) const {
    put(score_tile(at, kGradients), gradients);
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) pipeline_.scores_stored[at.step.stage % 2].arrive();
  }

  // P or dS comes from `words`, if they are given, or else from shared memory.
  template <class... Words>
  __device__ __forceinline__ void issue_key_sums(const Place& at, KeySums& sums, ScoreKind kind,
                                                 Words&... words) const {
    const TileOperand<ScoreTile, Sum::kAlongRows> scores(score_tile(at, kind) + first_key() * ScoreTile::kSwizzleBytes);
    const TileOperand<QueryTile, Sum::kDownRows> queries(
        query_stage(at, kind == kWeights ? pipeline_.grad_out : pipeline_.q) +
        (kSplitsKeys ? 0 : consumer_ * (QueryTile::kBytes / 2)));
    (pin(words), ...);
    wgmma_begin();
#pragma unroll
    for (int part = 0; part < Config::kQueries / 16; ++part) {
      const bool accumulate = part > 0 || (at.flags & kOpensKeys) == 0;
      if constexpr (sizeof...(Words) > 0) {
        wgmma<T, 1>(sums, &words[4 * part]..., queries.step(part), accumulate);
      } else {
        wgmma<T, 0, 1>(sums, scores.step(part), queries.step(part), accumulate);
      }
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void close_keys(const Place& at) {
    wgmma_wait<0>();
    pin(grad_k_);
    pin(grad_v_);
    pipeline_.key_ring.release(at.keys);
    const Step& own = step(at);
    const auto store = [&](const HeadRows& tensor, int dim, const KeySums& sums, float factor) {
      const Rows<T> rows = key_rows<T>(tensor, own.entry, own.kv_head, dim);
      store_chunks(rows.from(own.key + first_key() + strip_, kSplitsKeys ? 0 : consumer_ * kKeyColumns), sums, factor);
    };
    store(call_.problem.grad_k, problem_.head_dim, grad_k_, problem_.scale);
    store(call_.problem.grad_v, problem_.value_dim, grad_v_, 1);
  }

  __device__ __forceinline__ Share part_of(float* tile, int rows) const {
    return {tile, rows, call_.scratch.sum_columns, strip_, consumer_ * (kWidth / 2)};
  }

  __device__ __forceinline__ void await_turn(const Place& at) const {
    if (at.flags & kAwaits) pipeline_.turn_came[at.step.stage].wait(at.step.parity);
  }

  // The last share starts from the sum of the others.
  __device__ __forceinline__ void start_share(const Place& at, QuerySums& sums) const {
#pragma unroll
    for (int i = 0; i < kWidth / 4; ++i) sums[i] = 0;
    pin(sums);
    if ((at.flags & (kFirstShare | kLastShare)) != kLastShare) return;
    await_turn(at);
    part_of(step(at).share.sums, step(at).share.rows).load(sums);
  }

  __device__ __forceinline__ void issue_query_sums(const Place& at, QuerySums& sums) const {
    const TileOperand<ScoreTile, Sum::kDownRows> scores(score_tile(at, kGradients));
    const TileOperand<KeyTile, Sum::kDownRows> keys(key_stage(at, pipeline_.k) + consumer_ * (KeyTile::kBytes / 2));
    pipeline_.scores_stored[at.step.stage % 2].wait(at.step.stage / 2 % 2);
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int part = 0; part < Config::kKeys / 16; ++part)
      wgmma<T, 1, 1>(sums, scores.step(part), keys.step(part), true);
    wgmma_commit();
  }

  __device__ __forceinline__ void add_share(const Place& at, Step::Share share, QuerySums& sums) const {
    pin(sums);
    if constexpr (Config::kStaged) pipeline_.staged_read.wait(at.step.stage % 2 ^ 1);
    if (at.flags & kLastShare) {
      const Rows<T> tile{static_cast<T*>(step(at).grad_q), call_.problem.grad_q.row_stride, share.rows,
                         problem_.head_dim};
      store_chunks(tile.from(strip_, consumer_ * (kWidth / 2)), sums, problem_.scale);
    } else if constexpr (Config::kStaged) {
      part_of(pipeline_.staged, share.rows).stage(sums);
    } else if (at.flags & kFirstShare) {
      part_of(share.sums, share.rows).store(sums);
    } else {
      await_turn(at);
      part_of(share.sums, share.rows).add(sums);
    }
  }

  const BackwardCall& call_;
  const AttentionProblem& problem_;
  Pipeline<Config>& pipeline_;
  const int consumer_;
  const int strip_;  // The warp's first row of 64.
  KeySums grad_k_;
  KeySums grad_v_;
};

template <class Config>
__global__ void __launch_bounds__(3 * kWarpgroupThreads, 1)
    attention_backward_hopper(const __grid_constant__ BackwardCall call, const __grid_constant__ HopperMaps maps) {
  extern __shared__ __align__(1024) char shared[];
  auto& pipeline = *reinterpret_cast<Pipeline<Config>*>(shared);
  const int warp = warp_index();
  let_next_grid_start();
  if (warp == 1 && elect_one()) {
    prefetch_map(maps.q.map);
    prefetch_map(maps.k.map);
    prefetch_map(maps.v.map);
    prefetch_map(maps.grad_out.map);
    pipeline.initialize();
  }
  publish_barriers();
  wait_for_prior_grid();
  if (warp < 4) {
    shrink_registers<Config::kProducerRegisters>();
    if (warp == 0) take_items(call, pipeline);
    if (warp == 1) load_tiles(call, maps, pipeline);
    if constexpr (Config::kStaged) {
      if (warp >= 2) send_shares(call, pipeline, warp - 2);
    } else {
      if (warp == 2) await_turns(call, pipeline);
      if (warp == 3) report_shares(call, pipeline);
    }
  } else {
    grow_registers<Config::kConsumerRegisters>();
    HopperConsumer<Config> consumer(call, pipeline, warp - 4);
    if constexpr (Config::kOverlaps) {
      consumer.run_overlapped();
    } else {
      consumer.run_singly();
    }
  }
}

template <class Config>
void launch_hopper_config(const Launch& launch, const BackwardCall& call, int64_t most_items) {
  static_assert(sizeof(Pipeline<Config>) <= 227 * 1024);
  const AttentionProblem& problem = call.problem.forward;
  constexpr RaggedBox kQueries{Config::QueryTile::kSwizzleBytes / 2, 1, Config::kQueries};
  constexpr RaggedBox kKeys{Config::KeyTile::kSwizzleBytes / 2, 1, Config::kKeys};
  constexpr RaggedBox kValues{Config::ValueTile::kSwizzleBytes / 2, 1, Config::kKeys};
  const HopperMaps maps{map_rows(problem.q, problem.heads, problem.head_dim, kQueries),
                        map_rows(problem.k, problem.kv_heads, problem.head_dim, kKeys),
                        map_rows(problem.v, problem.kv_heads, problem.value_dim, kValues),
                        map_rows(call.problem.grad_out, problem.heads, problem.value_dim, kQueries)};
  launch_persistent<attention_backward_hopper<Config>>(launch, most_items, 3 * kWarpgroupThreads,
                                                       sizeof(Pipeline<Config>), call, maps);
}

}  // namespace serrate::cuda::backward
