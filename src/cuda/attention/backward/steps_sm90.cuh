// The warp of the Hopper backward kernel that takes the items, and tells the others of each step.
#pragma once

#include "cuda/attention/backward/pipeline_sm90.cuh"

namespace serrate::cuda::backward {

// Which consumers have a score that the window or the sequence's end hides. Terms may be NaN past the last query.
// `shown` counts from the step's first key.
template <class Config>
__device__ __forceinline__ uint32_t hiding_flags(const AttentionProblem& problem, const StepHead& head,
                                                 KeyRange shown) {
  uint32_t flags = 0;
#pragma unroll
  for (int consumer = 0; consumer < 2; ++consumer) {
    const int key = Config::first_key(consumer), query = Config::first_query(consumer);
    const int lead = head.lead + key - query;
    const bool hides = lead + kWgmmaRows - 1 > problem.window_right || head.keys < key + kWgmmaRows ||
                       lead + problem.window_left < Config::kScoreQueries - 1 ||
                       (Config::kHasTerms && head.rows < query + Config::kScoreQueries);
    const bool idles = lesser<int>(head.keys, shown.end) <= key || shown.begin >= key + kWgmmaRows ||
                       lead - (head.rows - 1) > problem.window_right || lead + kWgmmaRows - 1 + problem.window_left < 0;
    flags |= ((hides ? kHidesScores : 0) | (Config::kMayIdle && idles ? kIdles : 0)) << consumer;
  }
  return flags;
}

// The same under HSTU's mask.
template <class Config>
__device__ __forceinline__ uint32_t hiding_flags(const HstuTiles& tiles, int first_query, int first_key) {
  const HstuKeys seen = tiles.keys_of_some(first_query, Config::kQueries);
  const KeyRange to_all = tiles.visible(first_query, Config::kQueries).to_all;
  uint32_t flags = 0;
#pragma unroll
  for (int consumer = 0; consumer < 2; ++consumer) {
    const int key = first_key + Config::first_key(consumer), end = key + kWgmmaRows;
    const auto meets = [&](PositionRange range) { return greater(range.begin, key) < lesser(range.end, end); };
    const bool idles = Config::kMayIdle && !meets(seen.history) && !meets(seen.targets);
    flags |= ((key < to_all.begin || end > to_all.end ? kHidesScores : 0) | (idles ? kIdles : 0)) << consumer;
  }
  return flags;
}

// Posts the steps of one tile of keys. If a dense mask hides it from all queries, one step remains, to write its zeros.
// Under a mask of the keys alone, the first kernel has written them.
template <class Config>
struct StepPoster {
  const BackwardCall& call;
  const KeyItem& item;
  int key;
  Pipeline<Config>& pipeline;
  RingCursor<kStepSlots>& at;
  uint32_t opens = kOpensKeys;

  __device__ __forceinline__ void post_steps() {
    constexpr StepTile tile{Config::kQueries, Config::kKeys};
    const AttentionProblem& problem = call.problem.forward;
    const WorkEntry& entry = item.entry;
    const auto ranges = [&] { return Config::kHasRanges ? call.listing.mask_ranges : MaskRanges{}; };
    const auto range_at = [&](int query) { return ranges().of(entry, query); };
    const auto stepped_at = [&](int query) { return stepped_keys(problem, tile, entry, query, range_at(query).shown); };
    const auto is_hidden = [&](int query) {
      return Config::kHasRanges && call.listing.mask_ranges && !takes_step(tile, stepped_at(query), key);
    };
    QueryWalk walk = query_walk(problem, tile, entry, key, ranges().shown_to_any(entry.sequence));
#pragma unroll 1
    while (walk.last < walk.first && is_hidden(walk.last)) walk.last += tile.queries;
    const uint32_t finds_delta = Config::kMayFindDelta && call.leaves_delta(entry) ? kFindsDelta : 0;
#pragma unroll 1
    for (int query = walk.first; query >= walk.last; query -= tile.queries) {
      const bool has_share = !is_hidden(query);
      if (!has_share && query > walk.last) continue;
      const MaskRange range = range_at(query);
      uint32_t flags =
          finds_delta | hiding_flags<Config>(problem, head_at(query), {range.shown.begin - key, range.shown.end - key});
      if (Config::has(ScoreKind::kBias, bool{problem.bias}) && !range.leaves_alone(key, tile.keys)) {
        flags |= range.is_band() ? kShowsBand : kReadsBias;
      }
      post(query, flags, has_share, reduction_order(tile, stepped_at(query), key), query == walk.last,
           [&](Step& step, int head) {
             if (Config::kHasRanges) step.band = range.unchanged;
             if (Config::has(ScoreKind::kAlibi, bool{problem.alibi_slopes}))
               step.slope = alibi_slope(problem.alibi_slopes, {entry.sequence, head});
             if (Config::has(ScoreKind::kDropout, call.drops))
               step.dropout = AttentionMask(problem.dropout, entry.sequence, head);
           });
    }
  }

  __device__ __forceinline__ void post_hstu_steps() {
    const HstuWalk walk{HstuTiles::of(call.problem.forward, item.entry), {Config::kQueries, Config::kKeys}, key};
    const int first = walk.first();
#pragma unroll 1
    for (int query = greater(first, 0); query >= 0;) {
      const int next = walk.after(query);
      post(query, hiding_flags<Config>(walk.tiles, query, key), first >= 0, walk.order(query), next < 0,
           [&](Step& step, int) { step.pairs = walk.tiles.mask; });
      query = next;
    }
  }

  __device__ __forceinline__ StepHead head_at(int query) const {
    const WorkEntry& entry = item.entry;
    return {.rows = lesser(entry.queries - query, Config::kQueries),
            .keys = lesser(entry.keys - key, Config::kKeys),
            .lead = key - query - call.problem.forward.diagonal(entry.queries, entry.keys)};
  }

  // One step for each head of the group. fill(step, head) adds what the kind of score needs.
  template <class Fill>
  __device__ __forceinline__ void post(int query, uint32_t flags, bool has_share, ReductionOrder order, bool is_last,
                                       Fill&& fill) {
    const WorkEntry& entry = item.entry;
    const StepHead head = head_at(query);
    if ((flags & 3 * kIdles) == 3 * kIdles) flags -= kIdles;
    if (has_share) flags |= (order.rank == 0 ? kFirstShare : kLaterShare) | (order.is_last ? kLastShare : 0);
    if (has_share && (Config::kStaged || !item.has_all_keys()))
      flags |= (order.rank > 0 ? kAwaits : 0) | (order.is_last ? 0 : kReports);
#pragma unroll 1
    for (int member = 0; member < call.group_size; ++member, opens = 0, at.advance()) {
      const int query_head = item.kv_head * call.group_size + member;
      const bool closes = is_last && member == call.group_size - 1;
      pipeline.step_ring.wait_empty(at);
      if (!elect_one()) continue;
      Step& step = pipeline.steps[at.stage];
      static_cast<StepHead&>(step) = {flags | opens | (closes ? kClosesKeys : 0), head.rows, head.keys, head.lead};
      step.scratch_index = call.scratch.index(entry.sequence, entry.first_query + query, query_head);
      step.grad_q = row_address<typename Config::Element>(call.problem.grad_q, entry.sequence,
                                                          entry.first_query + query, query_head);
      step.entry = entry;
      step.kv_head = item.kv_head;
      step.head = query_head;
      step.key = key;
      step.query = query;
      step.awaited = order.awaited(call.problem.deterministic);
      fill(step, query_head);
      pipeline.step_ring.full[at.stage].arrive();
    }
  }
};

template <class Config>
__device__ __forceinline__ void take_items(const BackwardCall& call, Pipeline<Config>& pipeline) {
  KeyItem& item = pipeline.item;
  RingCursor<kStepSlots> at;
  const KeyItems items(call);
  const bool may_be_coarse = call.coarse_work->exists != 0;
  for (;;) {
    const uint32_t number = uniform(claim_item(call));
    if (number >= items.count()) break;
    const KeyItem next = items[number];
    if (may_be_coarse && call.has_coarse_row[next.entry.sequence] != 0) continue;
    if (lane_index() == 0) item = next;
    __syncwarp();
#pragma unroll 1
    for (int key = item.keys.begin; key < item.keys.end; key += Config::kKeys) {
      StepPoster<Config> poster{call, item, key, pipeline, at};
      Config::kIsHstu ? poster.post_hstu_steps() : poster.post_steps();
    }
    // The next item is likely to be a part too, and others would wait for it while it stood behind this one's steps.
    if (call.schedule.steps_ahead > 0 && !item.has_all_keys()) {
      RingCursor<kStepSlots> behind = at;
      behind.advance(kStepSlots - call.schedule.steps_ahead);
      pipeline.share_added[behind.stage].wait(behind.parity ^ 1);
    }
    __syncwarp();
  }
  pipeline.step_ring.wait_empty(at);
  if (!elect_one()) return;
  pipeline.steps[at.stage].flags = kNoMoreSteps;
  pipeline.step_ring.full[at.stage].arrive();
}

}  // namespace serrate::cuda::backward
