// The gradients of long sequences: sm_90a, aligned 16-bit inputs, scores that take only a scale and a mask.
//
// Work    One persistent block for each multiprocessor walks the items of work.hpp.
// Roles   Warpgroup 0      warp 0 takes the items and posts their steps; warp 1 loads by TMA; warps 2 and 3 handle the
//                          semaphores that order grad_q's shares
//         Warpgroups 1, 2  consumers. Each has half of the columns of grad_q, and for that needs all of dS.
// Scores  They are transposed, a key in each row. For heads up to 128, a consumer has 64 of the 128 keys, and P and dS
//         enter the products for grad_v and grad_k from its registers.
// Wide    Wider heads have 64 keys. A consumer has half of the queries' scores, and half of each gradient's columns.
// Sync    The consumers meet only at scores_stored, so one's products run under the other's exponentials. Whoever
//         passes that barrier knows that both have finished the step before, and so the other tile of scores.
// Tails   Ragged maps load zeros past a sequence's end.
#pragma once

#include "core/math/attention_dropout.hpp"
#include "cuda/attention/backward/kernels.hpp"
#include "cuda/attention/backward/shares_sm90.cuh"
#include "cuda/attention/common/mask.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"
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
  static constexpr int kScoreQueries = kSplitsKeys ? Config::kQueries : Config::kQueries / 2;
  static constexpr int kKeyColumns = kSplitsKeys ? kWidth : kWidth / 2;
  using Scores = float[kScoreQueries / 2];
  using Packed = uint32_t[kScoreQueries / 4];
  using KeySums = float[kKeyColumns / 2];
  using QuerySums = float[kWidth / 4];

 public:
  __device__ __forceinline__ HopperConsumer(const BackwardCall& call, Pipeline<Config>& pipeline, int warp)
      : call_(call), problem_(call.problem.forward), pipeline_(pipeline), consumer_(warp / 4), strip_(warp % 4 * 16) {}

  __device__ __forceinline__ void run() {
    for (;; step_at_.advance(), query_at_.advance()) {
      pipeline_.step_ring.wait_full(step_at_);
      flags_ = uniform(step().flags);
      if (flags_ == kNoMoreSteps) return;
      if (flags_ & kOpensKeys) pipeline_.key_ring.wait_full(key_at_);
      Packed weights, gradients;
      weigh(weights, gradients);
      multiply(weights, gradients);
      pipeline_.query_ring.release(query_at_);
      if (flags_ & kClosesKeys) close_keys();
      __syncwarp();
      if (elect_one()) pipeline_.share_added[step_at_.stage].arrive();
    }
  }

 private:
  enum ScoreKind { kGradients, kWeights };

  __device__ __forceinline__ const Step& step() const { return pipeline_.steps[step_at_.stage]; }
  __device__ __forceinline__ int first_key() const { return kSplitsKeys ? consumer_ * kWgmmaRows : 0; }
  __device__ __forceinline__ int first_query() const { return kSplitsKeys ? 0 : consumer_ * kScoreQueries; }

  __device__ __forceinline__ uint32_t key_stage(const void* tiles) const {
    return shared_address(tiles) + (Config::kKeyStages > 1 ? key_at_.stage * KeyTile::kBytes : 0);
  }
  __device__ __forceinline__ uint32_t query_stage(const void* tiles) const {
    return shared_address(tiles) + query_at_.stage * QueryTile::kBytes;
  }
  __device__ __forceinline__ uint32_t score_tile(ScoreKind kind) const {
    return shared_address(pipeline_.scores) + step_at_.stage % 2 * sizeof pipeline_.scores[0] +
           kind * ScoreTile::kBytes;
  }

  template <class Tile>
  __device__ __forceinline__ void issue_dots(Scores& dots, const void* key_tiles, const void* query_tiles) const {
    const TileOperand<Tile, Sum::kAlongRows> keys(key_stage(key_tiles) + first_key() * Tile::kSwizzleBytes);
    const TileOperand<QueryTile, Sum::kAlongRows> queries(query_stage(query_tiles) +
                                                          first_query() * QueryTile::kSwizzleBytes);
    wgmma_begin();
#pragma unroll
    for (int part = 0; part < kWidth / 16; ++part) wgmma<T, 0, 0>(dots, keys.step(part), queries.step(part), part > 0);
    wgmma_commit();
  }

  // Bit i says whether dropout keeps weight i.
  __device__ __forceinline__ uint32_t draw_mask() const {
    const AttentionMask mask(problem_.dropout, uniform(step().entry.sequence), uniform(step().head));
    const int key = step().key + first_key() + strip_ + lane_index() / 4;
    const int query = step().query + first_query() + lane_column() + (key & 1);
    uint32_t drawn = 0;
#pragma unroll
    for (int run = 0; run < kScoreQueries / 16; ++run) drawn |= mask.kept(query + 16 * run, key) << 8 * run;
    const uint32_t other = __shfl_xor_sync(kAllLanes, drawn, 4);
    uint32_t kept = 0;
#pragma unroll
    for (int bit = 0; bit < kScoreQueries / 2; bit += 8) {
      kept |= AttentionMask::transposed(drawn >> bit, other >> bit, key) << bit;
    }
    return kept;
  }

  // Calls visit(i, the term of score i's query).
  template <class Visit>
  __device__ __forceinline__ void with_terms(const float* terms, Visit&& visit) const {
#pragma unroll
    for (int run = 0; run < kScoreQueries / 16; ++run) {
      const float4 own = *reinterpret_cast<const float4*>(terms + first_query() + 16 * run + 2 * lane_column());
      const float values[] = {own.x, own.y, own.z, own.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(8 * run + i, values[i / 4 * 2 + i % 2]);
    }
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

  __device__ __forceinline__ void weigh(Packed& weights, Packed& gradients) const {
    Scores scores, dots;
    const ColumnTerms& terms = pipeline_.terms[query_at_.stage];
    pipeline_.query_ring.wait_full(query_at_);
    issue_dots<KeyTile>(scores, pipeline_.k, pipeline_.q);
    issue_dots<ValueTile>(dots, pipeline_.v, pipeline_.grad_out);
    const int lead = uniform(step().lead) + first_key() - first_query();
    const int keys_left = uniform(step().keys_left) - first_key();
    const uint32_t kept = Config::kDrops ? draw_mask() : 0;
    wgmma_wait<1>();
    pin(scores);
    mask_transposed_scores(scores, problem_, strip_, lead, keys_left);
    const float scale = problem_.scale * kLog2E;
    with_terms(terms.lse, [&](int i, float lse) { scores[i] = exp2_fast(fmaf(scores[i], scale, -lse)); });
    pin(scores);
    hold_order();
    wgmma_wait<0>();
    pin(dots);
    const auto kept_scale = static_cast<float>(problem_.dropout.scale);
    with_terms(terms.minus_delta, [&](int i, float minus_delta) {
      const float factor = !Config::kDrops ? 1 : (kept >> i & 1) != 0 ? kept_scale : 0;
      dots[i] = scores[i] * (factor * dots[i] + minus_delta);
      scores[i] *= factor;
    });
    pack_weights<T>(gradients, dots);
    put(score_tile(kGradients), gradients);
    pack_weights<T>(weights, scores);
    if constexpr (!kSplitsKeys) put(score_tile(kWeights), weights);
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) pipeline_.scores_stored[step_at_.stage % 2].arrive();
  }

  // This returns at once, but it is a loop, which keeps ptxas from moving a wait for products ahead of other work.
  __device__ __forceinline__ void hold_order() const { pipeline_.step_ring.wait_full(step_at_); }

  __device__ __forceinline__ void issue_key_sums(KeySums& sums, const Packed& words, ScoreKind kind,
                                                 const void* query_tiles) const {
    const TileOperand<ScoreTile, Sum::kAlongRows> scores(score_tile(kind));
    const TileOperand<QueryTile, Sum::kDownRows> queries(query_stage(query_tiles) +
                                                         (kSplitsKeys ? 0 : consumer_ * (QueryTile::kBytes / 2)));
#pragma unroll
    for (int part = 0; part < Config::kQueries / 16; ++part) {
      const bool accumulate = part > 0 || (flags_ & kOpensKeys) == 0;
      if constexpr (kSplitsKeys) {
        wgmma<T, 1>(sums, &words[4 * part], queries.step(part), accumulate);
      } else {
        wgmma<T, 0, 1>(sums, scores.step(part), queries.step(part), accumulate);
      }
    }
  }

  __device__ __forceinline__ void issue_query_sums(QuerySums& sums) const {
    const TileOperand<ScoreTile, Sum::kDownRows> scores(score_tile(kGradients));
    const TileOperand<KeyTile, Sum::kDownRows> keys(key_stage(pipeline_.k) + consumer_ * (KeyTile::kBytes / 2));
    pipeline_.scores_stored[step_at_.stage % 2].wait(step_at_.stage / 2 % 2);
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int part = 0; part < Config::kKeys / 16; ++part)
      wgmma<T, 1, 1>(sums, scores.step(part), keys.step(part), true);
    wgmma_commit();
  }

  __device__ __forceinline__ SharedSum<kWidth / 4> shared_sum() const {
    const RowScratch& scratch = call_.scratch;
    return {scratch.sums + step().scratch_index * scratch.sum_columns, step().rows, scratch.sum_columns, strip_,
            consumer_ * (kWidth / 2)};
  }

  __device__ __forceinline__ void wait_semaphore() const {
    if (flags_ & kAwaits) pipeline_.semaphore_acquired[step_at_.stage].wait(step_at_.parity);
  }

  // The product for grad_k comes last, so that the share of grad_q leaves under it.
  __device__ __forceinline__ void multiply(Packed& weights, Packed& gradients) {
    QuerySums grad_q = {};
    if ((flags_ & (kFirstShare | kLastShare)) == kLastShare) {
      wait_semaphore();
      shared_sum().load(grad_q);
    }
    pin(grad_k_);
    pin(grad_v_);
    if constexpr (kSplitsKeys) {
      pin(weights);
      pin(gradients);
      wgmma_begin();
      issue_key_sums(grad_v_, weights, kWeights, pipeline_.grad_out);
      wgmma_commit();
    }
    issue_query_sums(grad_q);
    wgmma_begin();
    if constexpr (!kSplitsKeys) issue_key_sums(grad_v_, weights, kWeights, pipeline_.grad_out);
    issue_key_sums(grad_k_, gradients, kGradients, pipeline_.q);
    wgmma_commit();
    wgmma_wait<1>();
    pin(grad_q);
    add_share(grad_q);
    wgmma_wait<0>();
    pin(grad_k_);
    pin(grad_v_);
    if constexpr (kSplitsKeys) {
      pin(weights);
      pin(gradients);
    }
  }

  __device__ __forceinline__ void add_share(const QuerySums& grad_q) const {
    if constexpr (Config::kStaged) pipeline_.staged_read.wait(step_at_.stage % 2 ^ 1);
    if (flags_ & kLastShare) {
      const Rows<T> tile{static_cast<T*>(step().grad_q), call_.problem.grad_q.row_stride, step().rows,
                         problem_.head_dim};
      store_chunks(tile.from(strip_, consumer_ * (kWidth / 2)), grad_q, problem_.scale);
    } else if constexpr (Config::kStaged) {
      SharedSum<kWidth / 4>(pipeline_.staged, step().rows, call_.scratch.sum_columns, strip_, consumer_ * (kWidth / 2))
          .stage(grad_q);
      fence_async_proxy();
    } else if (flags_ & kFirstShare) {
      shared_sum().store(grad_q);
    } else {
      wait_semaphore();
      shared_sum().add(grad_q);
    }
  }

  __device__ __forceinline__ void close_keys() {
    pipeline_.key_ring.release(key_at_);
    key_at_.advance();
    const auto store = [&](const HeadRows& tensor, int dim, const KeySums& sums, float factor) {
      const Rows<T> rows = key_rows<T>(tensor, step().entry, step().kv_head, dim);
      store_chunks(rows.from(step().key + first_key() + strip_, kSplitsKeys ? 0 : consumer_ * kKeyColumns), sums,
                   factor);
    };
    store(call_.problem.grad_k, problem_.head_dim, grad_k_, problem_.scale);
    store(call_.problem.grad_v, problem_.value_dim, grad_v_, 1);
  }

  const BackwardCall& call_;
  const AttentionProblem& problem_;
  Pipeline<Config>& pipeline_;
  const int consumer_;
  const int strip_;  // The warp's first row of 64.
  uint32_t flags_ = 0;
  RingCursor<kStepSlots> step_at_;
  RingCursor<Config::kQueryStages> query_at_;
  RingCursor<Config::kKeyStages> key_at_;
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
    shrink_registers<40>();
    if (warp == 0) take_items(call, pipeline);
    if (warp == 1) load_tiles(call, maps, pipeline);
    if constexpr (Config::kStaged) {
      if (warp >= 2) send_shares(call, pipeline, warp - 2);
    } else {
      if (warp == 2) acquire_semaphores(call, pipeline);
      if (warp == 3) report_shares(call, pipeline);
    }
  } else {
    grow_registers<232>();
    HopperConsumer<Config>(call, pipeline, warp - 4).run();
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
