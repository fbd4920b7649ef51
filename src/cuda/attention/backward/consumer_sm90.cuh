// A consumer warpgroup of the Hopper backward kernel. Each round of its loop ends one step and begins the next, so that
// the tensor cores have work queued while it exponentiates and stores. How far the two overlap is up to the registers.
#pragma once

#include "cuda/attention/backward/scores_sm90.cuh"
#include "cuda/attention/backward/shared_sum.cuh"
#include "cuda/ptx/mma.cuh"

namespace serrate::cuda::backward {

template <class Config>
class HopperConsumer {
  using T = typename Config::Element;
  using QueryTile = typename Config::QueryTile;
  using KeyTile = typename Config::KeyTile;
  using ValueTile = typename Config::ValueTile;
  using ScoreTile = typename Config::ScoreTile;
  using Scores = std::conditional_t<Config::kIsHstu, HstuStepScores<Config>, StepScores<Config>>;
  using Packed = typename Scores::Packed;
  static constexpr bool kSplitsKeys = Config::kSplitsKeys;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kKeyColumns = kSplitsKeys ? kWidth : kWidth / 2;
  using KeySums = float[kKeyColumns / 2];
  using QuerySums = float[kWidth / 4];

 public:
  __device__ __forceinline__ HopperConsumer(const BackwardCall& call, Pipeline<Config>& pipeline, int warp)
      : call_(call), problem_(call.problem.forward), pipeline_(pipeline), consumer_(warp / 4), strip_(warp % 4 * 16) {}

  // After the last step, a round may multiply stale tiles and drop the results.
  __device__ __forceinline__ void run() {
    Place now;
    read_head(now);
    if (now.flags & kNoMoreSteps) return;
    if constexpr (!Config::kIsSliced) wait_keys(now);
    if (works(now)) {
      Scores first = scores_at(now);
      first.draw_mask();
      if constexpr (Config::kIsSliced) add_other_slices(first, now);
      first.load_lse();
      issue_scores(first, now);
      issue_dots(first, now);
      weigh(first, now);
    }
    announce(now);
    do {
      Place next = now.following();
      if constexpr (kWidth == 64) {
        overlap_all(now, next);
      } else if constexpr (kWidth == 128) {
        overlap_scores(now, next);
      } else {
        overlap_shares(now, next);
      }
      now = next;
    } while (!(now.flags & kNoMoreSteps));
  }

 private:
  enum Operand { kGradients, kWeights };

  struct Place : StepHead {
    RingCursor<kStepSlots> step;
    RingCursor<Config::kQueryStages> queries;
    RingCursor<Config::kKeyStages> key_tiles;

    __device__ __forceinline__ Place following() const {
      Place next = *this;
      next.step.advance();
      next.queries.advance();
      next.key_tiles.advance(flags & kClosesKeys ? 1 : 0);
      return next;
    }
  };

  // Narrow heads have the registers for all five products at once.
  __device__ __forceinline__ void overlap_all(const Place& now, Place& next) {
    QuerySums grad_q = {};
    read_head(next);
    wait_keys(next);
    pin(grad_q);
    if (works(next)) {
      Scores scores = scores_at(next);
      scores.load_lse();
      issue_scores(scores, next);
      issue_dots(scores, next);
      issue_key_sums(now);
      load_sum(grad_q, now);
      scores.draw_mask();
      wgmma_wait<2>();
      scores.exponentiate();
      issue_query_sums(grad_q, now);
      wgmma_wait<1>();
      release_queries(now);
      put(scores, next);
      wgmma_wait<0>();
    } else {
      issue_key_sums(now);
      load_sum(grad_q, now);
      issue_query_sums(grad_q, now);
      wgmma_wait<0>();
      release_queries(now);
      forget_scores();
    }
    announce(next);
    add_share(grad_q, now);
    if (now.flags & kClosesKeys) close_keys(now);
    end_step(now);
  }

  // The next scores take the registers of P and dS, and their gradients those of grad_q.
  __device__ __forceinline__ void overlap_scores(const Place& now, Place& next) {
    QuerySums grad_q = {};
    issue_key_sums(now);
    load_sum(grad_q, now);
    issue_query_sums(grad_q, now);
    read_head(next);
    Scores scores = scores_at(next);
    scores.draw_mask();
    wgmma_wait<1>();
    release_queries(now);
    if (now.flags & kClosesKeys) {
      wgmma_wait<0>();
      close_keys(now);
      wait_keys(next);
    }
    scores.load_lse();
    issue_scores(scores, next);
    wgmma_wait<1>();
    add_share(grad_q, now);
    end_step(now);
    issue_dots(scores, next);
    weigh(scores, next);
    announce(next);
  }

  // The widest heads are bound by their shares' way to L2, so these leave in halves, each under some products.
  __device__ __forceinline__ void overlap_shares(const Place& now, Place& next) {
    using Half = float[kWidth / 8];
    QuerySums grad_q = {};
    Half(&halves)[2] = reinterpret_cast<Half(&)[2]>(grad_q);
    Scores scores = scores_at(next);
    load_sum(halves[0], now);
    load_sum(halves[1], now, kWidth / 4);
    issue_query_sums(grad_q, now);
    issue_key_sums(now);
    wgmma_wait<1>();
    add_share(halves[0], now);
    // In a fixed order, the next block waits for this share.
    const bool is_urgent = call_.problem.deterministic && !(now.flags & kClosesKeys);
    const auto end_share = [&] {
      add_share(halves[1], now, kWidth / 4);
      end_step(now);
    };
    if (is_urgent) end_share();
    wgmma_wait<0>();
    release_queries(now);
    read_head(next);
    scores.draw_mask();
    if constexpr (Config::kIsSliced) {
      if (now.flags & kClosesKeys) close_keys(now);
      if (!is_urgent) end_share();
      add_other_slices(scores, next);
    }
    scores.load_lse();
    if (!Config::kIsSliced && (now.flags & kClosesKeys)) {
      close_keys(now);
      wait_keys(next);
    }
    issue_scores(scores, next);
    issue_dots(scores, next);
    if (!Config::kIsSliced && !is_urgent) end_share();
    weigh(scores, next);
    announce(next);
  }

  // Takes the stages of load_other_slices(), and waits for the step's own tiles. Those are in the stage where `at`
  // began, so `scores` finds its terms.
  __device__ __forceinline__ void add_other_slices(Scores& scores, Place& at) const {
    static_assert(Config::kQueryStages == 2 && KeyTile::kPanelBytes == QueryTile::kPanelBytes);
    const auto add = [&](auto& sums) {
      pin(sums);
      issue_pairs<QueryTile>(sums, query_stage(pipeline_.grad_out, at), pipeline_.q, at);
      wgmma_wait<0>();
      pin(sums);
      pipeline_.query_ring.release(at.queries);
      at.queries.advance();
      pipeline_.query_ring.wait_full(at.queries);
    };
#pragma unroll
    for (int i = 0; i < Config::kScoreQueries / 2; ++i) scores.scores[i] = scores.dots[i] = 0;
#pragma unroll 1
    for (int left = at.flags & kNoMoreSteps ? 0 : call_.slices() - 1; left > 0; --left) {
      add(scores.scores);
      add(scores.dots);
    }
    pin(scores.scores);
    pin(scores.dots);
    wait_keys(at);
  }

  __device__ __forceinline__ bool works(const Place& at) const {
    return !Config::kMayIdle || !(at.flags & (kIdles << consumer_ | kNoMoreSteps));
  }

  // An idle step multiplies zeros into the keys' sums, as ptxas cannot skip those products while others are under way.
  __device__ __forceinline__ void forget_scores() {
#pragma unroll
    for (int i = 0; i < Config::kScoreQueries / 4; ++i) weights_[i] = gradients_[i] = 0;
    pin_key_sums();
  }

  __device__ __forceinline__ const Step& step(const Place& at) const { return pipeline_.steps[at.step.stage]; }

  __device__ __forceinline__ Scores scores_at(const Place& at) const {
    return {call_, at, step(at), pipeline_.terms[at.queries.stage], consumer_, strip_};
  }

  __device__ __forceinline__ void read_head(Place& at) const {
    pipeline_.query_ring.wait_full(at.queries);
    uint32_t words[2];
    memcpy(words, static_cast<const StepHead*>(&step(at)), sizeof words);
    // A vote makes a word uniform without a shuffle's wait.
    for (uint32_t& word : words) word = __ballot_sync(kAllLanes, word & 1U << lane_index());
    memcpy(static_cast<StepHead*>(&at), words, sizeof words);
  }

  __device__ __forceinline__ void wait_keys(const Place& at) const {
    if (at.flags & kOpensKeys) pipeline_.key_ring.wait_full(at.key_tiles);
  }

  // Also where there is one stage: descriptors that never change would be kept in registers, and spilled.
  __device__ __forceinline__ static uint32_t key_stage(const void* tiles, const Place& at) {
    return shared_address(tiles) + at.key_tiles.stage * KeyTile::kBytes;
  }
  __device__ __forceinline__ static uint32_t query_stage(const void* tiles, const Place& at) {
    return shared_address(tiles) + at.queries.stage * QueryTile::kBytes;
  }
  __device__ __forceinline__ uint32_t score_tile(Operand kind, const Place& at) const {
    return shared_address(pipeline_.scores) + at.step.stage % 2 * sizeof pipeline_.scores[0] + kind * ScoreTile::kBytes;
  }

  template <class Tile, int kCount>
  __device__ __forceinline__ void issue_pairs(float (&sums)[kCount], uint32_t key_tile, const void* query_tiles,
                                              const Place& at) const {
    const TileOperand<Tile, Sum::kAlongRows> keys(key_tile + Config::first_key(consumer_) * Tile::kSwizzleBytes);
    const TileOperand<QueryTile, Sum::kAlongRows> queries(query_stage(query_tiles, at) +
                                                          Config::first_query(consumer_) * QueryTile::kSwizzleBytes);
    wgmma_begin();
#pragma unroll
    for (int part = 0; part < kWidth / 16; ++part)
      wgmma<T, 0, 0>(sums, keys.step(part), queries.step(part), Config::kIsSliced || part > 0);
    wgmma_commit();
  }
  __device__ __forceinline__ void issue_scores(Scores& scores, const Place& at) const {
    issue_pairs<KeyTile>(scores.scores, key_stage(pipeline_.k, at), pipeline_.q, at);
  }
  __device__ __forceinline__ void issue_dots(Scores& scores, const Place& at) const {
    issue_pairs<ValueTile>(scores.dots, key_stage(pipeline_.v, at), pipeline_.grad_out, at);
  }

  // With those two products, and no others, under way.
  __device__ __forceinline__ void weigh(Scores& scores, const Place& at) {
    wgmma_wait<1>();
    scores.exponentiate();
    // This returns at once, but it is a loop, which keeps ptxas from moving the wait ahead of the exponentials.
    pipeline_.query_ring.wait_full(at.queries);
    wgmma_wait<0>();
    put(scores, at);
  }

  __device__ __forceinline__ void store_scores(Operand kind, const Packed& words, const Place& at) const {
    const uint32_t start =
        ScoreTile::offset(Config::first_key(consumer_) + strip_ + lane_index() % 16, lane_index() / 16) ^
        (2 * Config::first_query(consumer_));
#pragma unroll
    for (int run = 0; run < Config::kScoreQueries / 16; ++run) {
      const uint32_t* own = &words[4 * run];
      store_matrices(score_tile(kind, at) + ScoreTile::advance(start, 0, run), own[0], own[1], own[2], own[3]);
    }
  }

  __device__ __forceinline__ void put(Scores& scores, const Place& at) {
    scores.differentiate(weights_, gradients_);
    if constexpr (Config::kKind == ScoreKind::kHstuBias) {
      // The warp borrows the rows that it is about to store. Where two share those, each takes one tile's.
      static_assert(4 * kTimeSumWords <= 16 * ScoreTile::kSwizzleBytes);
      char* const tile = pipeline_.scores[at.step.stage % 2][kSplitsKeys ? 0 : consumer_];
      scores.add_table_gradients(
          reinterpret_cast<int32_t*>(tile + (Config::first_key(consumer_) + strip_) * ScoreTile::kSwizzleBytes));
      if constexpr (!kSplitsKeys) named_sync(1 + strip_ / 16, 2 * kWarpSize);
    }
    store_scores(kGradients, gradients_, at);
    if constexpr (!kSplitsKeys) store_scores(kWeights, weights_, at);
  }

  // Tells the other consumer that this one's scores are stored, and that it has done with the tile before.
  __device__ __forceinline__ void announce(const Place& at) const {
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) pipeline_.scores_stored[at.step.stage % 2].arrive();
  }

  __device__ __forceinline__ void add_to_keys(KeySums& sums, const Packed& words, Operand kind, const void* query_tiles,
                                              const Place& at) const {
    const TileOperand<ScoreTile, Sum::kAlongRows> scores(score_tile(kind, at));
    const TileOperand<QueryTile, Sum::kDownRows> queries(query_stage(query_tiles, at) +
                                                         (kSplitsKeys ? 0 : consumer_ * (QueryTile::kBytes / 2)));
#pragma unroll
    for (int part = 0; part < Config::kQueries / 16; ++part) {
      const bool accumulate = part > 0 || (at.flags & kOpensKeys) == 0;
      if constexpr (kSplitsKeys) {
        wgmma<T, 1>(sums, &words[4 * part], queries.step(part), accumulate);
      } else {
        wgmma<T, 0, 1>(sums, scores.step(part), queries.step(part), accumulate);
      }
    }
  }

  __device__ __forceinline__ void issue_key_sums(const Place& at) {
    pin_key_sums();
    wgmma_begin();
    add_to_keys(grad_v_, weights_, kWeights, pipeline_.grad_out, at);
    add_to_keys(grad_k_, gradients_, kGradients, pipeline_.q, at);
    wgmma_commit();
  }

  __device__ __forceinline__ void pin_key_sums() {
    pin(grad_k_);
    pin(grad_v_);
    if constexpr (kSplitsKeys) {
      pin(weights_);
      pin(gradients_);
    }
  }

  // Once those products have ended.
  __device__ __forceinline__ void release_queries(const Place& at) {
    pin_key_sums();
    pipeline_.query_ring.release(at.queries);
  }

  __device__ __forceinline__ static bool ends_sum(const Place& at) {
    return (at.flags & (kLaterShare | kLastShare)) == (kLaterShare | kLastShare);
  }

  template <int kCount>
  __device__ __forceinline__ void load_sum(float (&grad_q)[kCount], const Place& at, int first = 0) const {
    if (!ends_sum(at)) return;
    wait_semaphore(at);
    shared_sum<kCount>(at, consumer_ * (kWidth / 2) + first).load(grad_q);
  }

  // Each branch commits for itself: after a join, ptxas would end one more group than the waits count on.
  __device__ __forceinline__ void issue_query_sums(QuerySums& sums, const Place& at) const {
    const auto issue = [&]<int kKeys>(int key) {
      const TileOperand<ScoreTile, Sum::kDownRows> scores(score_tile(kGradients, at) + key * ScoreTile::kSwizzleBytes);
      const TileOperand<KeyTile, Sum::kDownRows> keys(key_stage(pipeline_.k, at) + consumer_ * (KeyTile::kBytes / 2) +
                                                      key * KeyTile::kSwizzleBytes);
      wgmma_begin();
#pragma unroll
      for (int part = 0; part < kKeys / 16; ++part) wgmma<T, 1, 1>(sums, scores.step(part), keys.step(part), true);
      wgmma_commit();
    };
    pipeline_.scores_stored[at.step.stage % 2].wait(at.step.stage / 2 % 2);
    pin(sums);
    if (Config::kMayIdle && (at.flags & 3 * kIdles)) {
      issue.template operator()<kWgmmaRows>(at.flags & kIdles ? kWgmmaRows : 0);
    } else {
      issue.template operator()<Config::kKeys>(0);
    }
  }

  template <int kCount>
  __device__ __forceinline__ SharedSum<kCount> shared_sum(const Place& at, int column) const {
    const RowScratch& scratch = call_.scratch;
    return {scratch.sums + step(at).scratch_index * scratch.sum_columns, at.rows, scratch.sum_columns, strip_, column};
  }

  __device__ __forceinline__ void wait_semaphore(const Place& at) const {
    if (at.flags & kAwaits) pipeline_.semaphore_acquired[at.step.stage].wait(at.step.parity);
  }

  // Of the consumer's columns from `first` on.
  template <int kCount>
  __device__ __forceinline__ void add_share(float (&grad_q)[kCount], const Place& at, int first = 0) const {
    const int column = consumer_ * (kWidth / 2) + first;
    pin(grad_q);
    if constexpr (Config::kStaged) pipeline_.staged_read.wait(at.step.stage % 2 ^ 1);
    if (at.flags & kLastShare) {
      const Rows<T> tile{static_cast<T*>(step(at).grad_q), call_.problem.grad_q.row_stride, at.rows, problem_.head_dim};
      store_chunks(tile.from(strip_, Config::first_column(call_) + column), grad_q,
                   problem_.scale * Config::late_factor(problem_));
      if (ends_sum(at)) shared_sum<kCount>(at, column).discard();
    } else if constexpr (Config::kStaged) {
      SharedSum<kCount>(pipeline_.staged, at.rows, call_.scratch.sum_columns, strip_, column).stage(grad_q);
    } else if (at.flags & kFirstShare) {
      shared_sum<kCount>(at, column).store(grad_q);
    } else if (at.flags & kLaterShare) {
      wait_semaphore(at);
      shared_sum<kCount>(at, column).add(grad_q);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void close_keys(const Place& at) {
    pipeline_.key_ring.release(at.key_tiles);
    const Step& own = step(at);
    const auto store = [&](const HeadRows& tensor, int dim, const KeySums& sums, float factor) {
      const Rows<T> rows = key_rows<T>(tensor, own.entry, own.kv_head, dim);
      store_chunks(rows.from(own.key + Config::first_key(consumer_) + strip_,
                             Config::first_column(call_) + (kSplitsKeys ? 0 : consumer_ * kKeyColumns)),
                   sums, factor);
    };
    store(call_.problem.grad_k, problem_.head_dim, grad_k_, problem_.scale * Config::late_factor(problem_));
    store(call_.problem.grad_v, problem_.value_dim, grad_v_, Config::late_factor(problem_));
  }

  // This frees the step's slot, so step(at) must not be read again.
  __device__ __forceinline__ void end_step(const Place& at) const {
    __syncwarp();
    if (elect_one()) pipeline_.share_added[at.step.stage].arrive();
  }

  const BackwardCall& call_;
  const AttentionProblem& problem_;
  Pipeline<Config>& pipeline_;
  const int consumer_;
  const int strip_;  // The warp's first row of 64.
  Packed weights_ = {};
  Packed gradients_ = {};
  KeySums grad_k_;
  KeySums grad_v_;
};

}  // namespace serrate::cuda::backward
