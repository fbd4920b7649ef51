// The shared memory of the Hopper backward kernel, and the warp that loads its tiles.
#pragma once

#include "core/math/attention_dropout.hpp"
#include "cuda/attention/backward/gradient_rows.cuh"
#include "cuda/attention/backward/work_reader.cuh"
#include "cuda/attention/common/ragged_maps.hpp"
#include "cuda/ptx/tma_sm90.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda::backward {

inline constexpr int kConsumerWarps = 8;
inline constexpr int kStepSlots = 8;
inline constexpr int kOutStages = 3;

// A SharedTile whose panels are at most half of its columns, so that each consumer's half starts with a panel.
template <int kRows, int kRowBytes>
struct HalvedTile : SharedTile<kRows, kRowBytes / 2> {
  static constexpr int kPanels = 2 * SharedTile<kRows, kRowBytes / 2>::kPanels;
  static constexpr int kBytes = kRows * kRowBytes;
};

template <class T, int kTileWidth, ScoreKind kScoreKind, bool kSliced = false>
struct HopperConfig {
  using Element = T;
  static constexpr int kWidth = kTileWidth;
  static constexpr ScoreKind kKind = kScoreKind;  // kBias stands for any bias, and has no gradient.
  static constexpr bool kIsHstu = is_hstu(kKind);
  static constexpr bool kIsSliced = kSliced;
  static constexpr bool kHasRanges = kKind >= ScoreKind::kBias;
  static constexpr bool kHasTerms = kKind == ScoreKind::kAlibi || kKind == ScoreKind::kRelative || kHasRanges;
  // Shares of grad_q leave by TMA from shared memory. Wider heads have no room for that, and the steps of narrower ones
  // are shorter than the copy's round trip.
  static constexpr bool kStaged = kWidth == 128;
  static constexpr int kQueries = hopper_tile(kWidth).queries;
  static constexpr int kKeys = hopper_tile(kWidth).keys;
  static constexpr bool kSplitsKeys = kKeys == 2 * kWgmmaRows;
  static constexpr int kScoreQueries = kSplitsKeys ? kQueries : kQueries / 2;  // Of a consumer.
  static constexpr bool kMayFindDelta = hopper_may_find_delta(kWidth, kKind);
  static constexpr int kQueryStages = kWidth == 64 ? 5 - kMayFindDelta : kWidth == 128 ? 3 : 2;
  // A consumer skips the scores that are all hidden. With wider heads, the branch costs more than it saves.
  static constexpr bool kMayIdle = kWidth == 64;
  static constexpr int kKeyStages = kWidth == 64 ? 3 : 1;
  using QueryTile = SharedTile<kQueries, 2 * kWidth>;
  using KeyTile = HalvedTile<kKeys, 2 * kWidth>;
  using ValueTile = SharedTile<kKeys, 2 * kWidth>;
  using ScoreTile = SharedTile<kKeys, 2 * kQueries>;

  // Whether the call has an option, which only the general kernel must ask.
  __device__ __forceinline__ static bool has(ScoreKind option, bool is_given) {
    return kKind == ScoreKind::kGeneral ? is_given : kKind == option;
  }

  // What all weights lack, and the gradients get last. So delta is divided by it.
  __device__ __forceinline__ static float late_factor(const AttentionProblem& problem) {
    if (kKind == ScoreKind::kDropout) return static_cast<float>(problem.dropout.scale);
    return kIsHstu ? problem.hstu.out_scale : 1;
  }
  __device__ __forceinline__ static float delta_unit(const AttentionProblem& problem) {
    return kKind == ScoreKind::kDropout ? __fdividef(1, late_factor(problem)) : 1;
  }

  __device__ __forceinline__ static int first_column(const BackwardCall& call) {
    return kSliced ? call.first_column : 0;
  }

  // Of a consumer's scores, within the step.
  __device__ __forceinline__ static int first_key(int consumer) { return kSplitsKeys ? consumer * kWgmmaRows : 0; }
  __device__ __forceinline__ static int first_query(int consumer) { return kSplitsKeys ? 0 : consumer * kScoreQueries; }
};

enum Mapped { kMappedQ, kMappedGradOut, kMappedOut, kMappedK, kMappedV, kMappedTensors };

// RaggedMaps without their padding, which would take the kernel's parameters past 4 KiB.
struct HopperMaps {
  CUtensorMap maps[kMappedTensors];
  int32_t batch_rows[kMappedTensors];

  void set(Mapped tensor, const RaggedMap& map) {
    maps[tensor] = map.map;
    batch_rows[tensor] = map.batch_rows;
  }
};

enum StepFlag : uint32_t {
  kOpensKeys = 1,
  kClosesKeys = 2,
  kFirstShare = 4,
  kLaterShare = 8,  // There is a sum of earlier ones. A step that has neither flag yields no share.
  kLastShare = 16,
  kAwaits = 32,  // The shares before it come from other blocks.
  kReports = 64,
  kReadsBias = 128,
  kHidesScores = 256,  // And the next bit: of each consumer's.
  kIdles = 1024,       // The same: all of its scores are hidden. At most one is set.
  kFindsDelta = 4096,
  kShowsBand = 8192,  // In place of kReadsBias.
  kNoMoreSteps = 16384,
};

// What the consumers keep in registers.
struct alignas(8) StepHead {
  uint32_t flags : 15;
  int32_t rows : 8;  // The queries that exist.
  int32_t keys : 9;  // The same.
  int32_t lead;      // The first key, less the first query's position.
};

struct Step : StepHead {
  int64_t scratch_index;
  void* grad_q;
  WorkEntry entry;
  int32_t kv_head;
  int32_t head;
  int32_t key;
  int32_t query;
  int32_t awaited;
  float slope;  // ALiBi's.
  union {
    AttentionMask dropout;
    HstuMask pairs;
  };
  KeyRange band;
};

// A step's RowTerms. Each run of 16 is ordered by lane, so that one load gives a lane its four columns.
struct alignas(16) ColumnTerms {
  float lse[kWgmmaRows];
  float minus_delta[kWgmmaRows];

  __device__ __forceinline__ static int place(int column) {
    return (column & ~14) | (column & 6) << 1 | (column & 8) >> 2;
  }
};

template <class Config>
struct Pipeline {
  alignas(1024) char k[Config::kKeyStages][Config::KeyTile::kBytes];
  alignas(1024) char v[Config::kKeyStages][Config::KeyTile::kBytes];
  alignas(1024) char q[Config::kQueryStages][Config::QueryTile::kBytes];
  alignas(1024) char grad_out[Config::kQueryStages][Config::QueryTile::kBytes];
  // For two steps in turn: dS^T, then P^T unless that stays in registers.
  alignas(1024) char scores[2][Config::kSplitsKeys ? 1 : 2][Config::ScoreTile::kBytes];
  alignas(1024) char out[kOutStages][Config::kMayFindDelta ? Config::QueryTile::kBytes : 1];
  alignas(16) float staged[Config::kStaged ? Config::kQueries * Config::kWidth : 4];
  Barrier staged_read;
  ColumnTerms terms[Config::kQueryStages];
  KeyItem item;  // Here because the warp that walks it has few registers.
  Step steps[kStepSlots];
  Ring<kStepSlots> step_ring;
  Barrier semaphore_acquired[kStepSlots];
  Barrier share_added[kStepSlots];
  Barrier scores_stored[2];
  Ring<Config::kKeyStages> key_ring;
  Ring<Config::kQueryStages> query_ring;
  Ring<kOutStages> out_ring;  // For the steps that find delta. It is full once their grad_out is in too.

  __device__ __forceinline__ void initialize() {
    staged_read.initialize(1);
    step_ring.initialize(3);  // Warps 1 to 3, of which one has waited for the consumers.
    for (int slot = 0; slot < kStepSlots; ++slot) {
      semaphore_acquired[slot].initialize(1);
      share_added[slot].initialize(kConsumerWarps);
    }
    for (Barrier& stored : scores_stored) stored.initialize(kConsumerWarps);
    key_ring.initialize(kConsumerWarps);
    if (Config::kMayFindDelta) out_ring.initialize(1);
    for (int stage = 0; stage < Config::kQueryStages; ++stage) {
      // Each lane of the loader arrives for the terms that it stored, and one more for delta.
      query_ring.full[stage].initialize(kWarpSize + Config::kMayFindDelta);
      query_ring.empty[stage].initialize(kConsumerWarps);
    }
  }
};

template <class Config, class Serve>
__device__ __forceinline__ void follow_steps(Pipeline<Config>& pipeline, Serve&& serve) {
  for (RingCursor<kStepSlots> at;; at.advance()) {
    pipeline.step_ring.wait_full(at);
    const Step& step = pipeline.steps[at.stage];
    if (step.flags == kNoMoreSteps) return;
    serve(step, at);
    __syncwarp();
    pipeline.step_ring.release(at);
  }
}

template <class Tile>
__device__ __forceinline__ void load_panels(char* tile, const HopperMaps& maps, Mapped tensor, Barrier& barrier,
                                            const Step& step, int column, Eviction key_eviction = Eviction::kFirst) {
  const WorkEntry& entry = step.entry;
  const bool of_keys = tensor >= kMappedK;
  const RowRange range = of_keys ? rows_in(maps.batch_rows[tensor], entry.sequence, entry.first_key, entry.keys)
                                 : rows_in(maps.batch_rows[tensor], entry.sequence, entry.first_query, entry.queries);
#pragma unroll
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    load_ragged_box(shared_address(tile) + panel * Tile::kPanelBytes, maps.maps[tensor], barrier, range,
                    of_keys ? step.key : step.query, of_keys ? step.kv_head : step.head,
                    column + panel * Tile::kSwizzleBytes / 2, of_keys ? key_eviction : Eviction::kNormal);
  }
}

// A lane's share of a step's terms. They are on their way while the warp waits for room, and then pass through
// registers, since compute-sanitizer cannot follow a cp.async that ends on a barrier.
struct LaneTerms {
  float lse[2] = {};
  float minus_delta[2] = {};
  bool has_delta;

  // Rows past the end get zeros. With zeros for Q and dO too, they add nothing to any gradient.
  __device__ __forceinline__ LaneTerms(const RowScratch& scratch, const Step& step, bool with_delta)
      : has_delta(with_delta) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_index() + half * kWarpSize;
      if (row >= step.rows) continue;
      lse[half] = __ldca(scratch.lse + step.scratch_index + row);
      if (has_delta) minus_delta[half] = __ldca(scratch.minus_delta + step.scratch_index + row);
    }
  }

  __device__ __forceinline__ void store(ColumnTerms& terms, float delta_unit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int place = ColumnTerms::place(lane_index() + half * kWarpSize);
      terms.lse[place] = lse[half];
      if (has_delta) terms.minus_delta[place] = minus_delta[half] * delta_unit;
    }
  }
};

// The other slices of a step's dot products go ahead of it through the ring of queries, two stages for each: Q with K,
// and then dO with V.
template <class Config>
__device__ __forceinline__ void load_other_slices(const BackwardCall& call, const HopperMaps& maps,
                                                  Pipeline<Config>& pipeline, const Step& step,
                                                  RingCursor<Config::kQueryStages>& at) {
  using Tile = typename Config::QueryTile;
#pragma unroll 1
  for (int index = 0; index < 2 * (call.slices() - 1); ++index, at.advance()) {
    Barrier& barrier = pipeline.query_ring.full[at.stage];
    pipeline.query_ring.wait_empty(at);
    if (elect_one()) {
      const int column = call.slice_column(index / 2);
      barrier.arrive_expecting(2 * Tile::kBytes);
      load_panels<Tile>(pipeline.q[at.stage], maps, index % 2 == 0 ? kMappedQ : kMappedGradOut, barrier, step, column);
      load_panels<Tile>(pipeline.grad_out[at.stage], maps, index % 2 == 0 ? kMappedK : kMappedV, barrier, step, column,
                        Eviction::kNormal);
    } else {
      barrier.arrive();
    }
  }
}

template <class Config>
__device__ __forceinline__ void load_tiles(const BackwardCall& call, const HopperMaps& maps,
                                           Pipeline<Config>& pipeline) {
  RingCursor<Config::kQueryStages> query_at;
  RingCursor<Config::kKeyStages> key_at;
  RingCursor<kOutStages> out_at;
  follow_steps(pipeline, [&](const Step& step, RingCursor<kStepSlots>) {
    if constexpr (Config::kIsSliced) load_other_slices(call, maps, pipeline, step, query_at);
    const int column = Config::first_column(call);
    Barrier& queries = pipeline.query_ring.full[query_at.stage];
    const bool finds_delta = Config::kMayFindDelta && (step.flags & kFindsDelta);
    if constexpr (Config::kIsHstu) {
      pipeline.query_ring.wait_empty(query_at);
    } else {
      const LaneTerms terms(call.scratch, step, !finds_delta);
      pipeline.query_ring.wait_empty(query_at);
      terms.store(pipeline.terms[query_at.stage], Config::delta_unit(call.problem.forward));
    }
    if (finds_delta) pipeline.out_ring.wait_empty(out_at);
    if (elect_one()) {
      using Tile = typename Config::QueryTile;
      Barrier& gradients = finds_delta ? pipeline.out_ring.full[out_at.stage] : queries;
      if (finds_delta) {
        gradients.arrive_expecting(2 * Tile::kBytes);
        load_panels<Tile>(pipeline.out[out_at.stage], maps, kMappedOut, gradients, step, column);
      } else if (Config::kMayFindDelta) {
        queries.arrive();
      }
      queries.arrive_expecting((finds_delta ? 1 : 2) * Tile::kBytes);
      load_panels<Tile>(pipeline.grad_out[query_at.stage], maps, kMappedGradOut, gradients, step, column);
      load_panels<Tile>(pipeline.q[query_at.stage], maps, kMappedQ, queries, step, column);
    } else {
      queries.arrive();
    }
    if (finds_delta) out_at.advance();
    query_at.advance();
    if ((step.flags & kOpensKeys) == 0) return;
    Barrier& keys = pipeline.key_ring.full[key_at.stage];
    pipeline.key_ring.wait_empty(key_at);
    if (elect_one()) {
      keys.arrive_expecting(2 * Config::KeyTile::kBytes);
      load_panels<typename Config::KeyTile>(pipeline.k[key_at.stage], maps, kMappedK, keys, step, column);
      load_panels<typename Config::ValueTile>(pipeline.v[key_at.stage], maps, kMappedV, keys, step, column);
    }
    key_at.advance();
  });
  // The consumers learn of each step, and so of the end, with its queries.
  pipeline.query_ring.wait_empty(query_at);
  pipeline.query_ring.full[query_at.stage].arrive();
  if (Config::kMayFindDelta && elect_one()) pipeline.query_ring.full[query_at.stage].arrive();
}

}  // namespace serrate::cuda::backward
