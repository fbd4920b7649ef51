// How the backward pass over long sequences is cut into work. The host runs this code too, in tests.
//
// A block keeps a tile of keys, and the sums of their gradients, while it steps through the tiles of queries that see
// them, from the last to the first, for each head of the group. Each step yields a share of one tile of grad_q.
// The shares of a tile are summed in an order that a semaphore keeps: its first tile of keys stores float32, the next
// ones add to that, and the last one reads the sum and writes grad_q. So nothing is cleared before, or converted after.
#pragma once

#include "core/problems/attention_backward.hpp"
#include "cuda/attention/backward/tiles.hpp"
#include "cuda/attention/common/call.hpp"
#include "cuda/attention/common/hstu_tiles.hpp"

namespace serrate::cuda::backward {

struct Schedule {
  StepTile tile{};
  int32_t unsplit_keys = 0;    // A sequence with no more keys is one item for each key head, which awaits no other.
  int32_t cached_queries = 0;  // Queries, times key heads, that should stay in L2 while their items run.
  int32_t processors = 0;
  // After an item that is not whole, the Hopper kernel claims the next with this many steps to go; or if 0, at once.
  int32_t steps_ahead = 0;

  // Items for each key head.
  SERRATE_HOST_DEVICE uint32_t items(int32_t keys) const {
    return keys <= unsplit_keys ? lesser(keys, 1) : ceil_div(keys, tile.keys);
  }
};

struct KeyItem {
  WorkEntry entry;
  int32_t kv_head;
  KeyRange keys;  // One tile, or all of them.

  SERRATE_HOST_DEVICE bool has_all_keys() const { return keys.begin == 0 && keys.end == entry.keys; }
};

// Item `index` of a sequence. They go through sections of heads whose queries fit in L2, and within a section from the
// first keys to the last: an item only ever waits for items before it, which some block has already taken.
SERRATE_HOST_DEVICE KeyItem decode_key_item(const AttentionProblem& problem, const Schedule& schedule,
                                            const WorkEntry& entry, uint32_t index, uint32_t items_after) {
  if (entry.keys <= schedule.unsplit_keys) return {entry, static_cast<int32_t>(index), {0, entry.keys}};
  const uint32_t tiles = schedule.items(entry.keys);
  const uint32_t processors = schedule.processors;
  uint32_t section = greater(schedule.cached_queries / entry.queries, 1);
  // Under a causal mask a section starts with its longest items. The last one needs enough others to run beside them.
  if (problem.window_right != kNoWindow && items_after < processors) section = greater(section, 2 * processors / tiles);
  section = lesser<uint32_t>(section, problem.kv_heads);
  uint32_t width = problem.kv_heads % section;  // What is left over goes first.
  uint32_t first_head = 0;
  if (index >= width * tiles) {
    first_head = width + (index - width * tiles) / (section * tiles) * section;
    index -= first_head * tiles;
    width = section;
  }
  const int32_t key = static_cast<int32_t>(index / width) * schedule.tile.keys;
  return {entry, static_cast<int32_t>(first_head + index % width), {key, lesser(key + schedule.tile.keys, entry.keys)}};
}

// The general kernel's tiles have half the keys of the other long kernels', so it takes each of their items as
// two. They keep their order. The second may be empty, and always is for an item with all keys.
SERRATE_HOST_DEVICE KeyRange half_of(const Schedule& schedule, const KeyItem& item, bool is_second) {
  const KeyRange keys = item.keys;
  const int32_t middle = item.has_all_keys() ? keys.end : lesser(keys.begin + schedule.tile.keys / 2, keys.end);
  return is_second ? KeyRange{middle, keys.end} : KeyRange{keys.begin, middle};
}

// The queries that see some of `count` keys from `key` on.
SERRATE_HOST_DEVICE KeyRange queries_seeing(const AttentionProblem& problem, int32_t queries, int32_t keys, int32_t key,
                                            int32_t count) {
  const int32_t diagonal = problem.diagonal(queries, keys);
  return {greater(key - diagonal - problem.window_right, 0),
          lesser(lesser(key + count, keys) - diagonal + problem.window_left, queries)};
}

// The first queries of the steps for one tile of keys. There are none if `first` is below `last`.
struct QueryWalk {
  int32_t first;
  int32_t last;
};

// `shown` holds the keys that a mask may show to any query.
SERRATE_HOST_DEVICE QueryWalk query_walk(const AttentionProblem& problem, StepTile tile, const WorkEntry& entry,
                                         int32_t key, KeyRange shown = {0, kNoWindow}) {
  const KeyRange own = overlap({key, key + tile.keys}, shown);
  if (own.begin >= own.end) return {-1, 0};
  const KeyRange seeing = queries_seeing(problem, entry.queries, entry.keys, own.begin, own.end - own.begin);
  if (seeing.begin >= seeing.end) return {-1, 0};
  return {(seeing.end - 1) & -tile.queries, seeing.begin & -tile.queries};
}

// A step's place among those that share its tile of grad_q.
struct ReductionOrder {
  int32_t rank;
  bool is_last;

  // How many shares must be in before this one. Unless the order is fixed, those in the middle may come in any.
  SERRATE_HOST_DEVICE int32_t awaited(bool in_order) const { return in_order || is_last ? rank : lesser(rank, 1); }
};

// The keys whose tiles take a step with a tile of queries that sees some. If the bias hides them all, one step remains,
// to write the zeros of grad_q.
SERRATE_HOST_DEVICE KeyRange stepped_keys(const AttentionProblem& problem, StepTile tile, const WorkEntry& entry,
                                          int32_t query, KeyRange shown = {0, kNoWindow}) {
  const KeyRange visible = visible_keys(problem, entry.queries, entry.keys, query, tile.queries).to_some;
  const KeyRange both = overlap(visible, shown);
  return both.begin < both.end ? both : KeyRange{visible.begin, visible.begin + 1};
}

SERRATE_HOST_DEVICE bool takes_step(StepTile tile, KeyRange stepped, int32_t key) {
  return key < stepped.end && key + tile.keys > stepped.begin;
}

SERRATE_HOST_DEVICE ReductionOrder reduction_order(StepTile tile, KeyRange stepped, int32_t key) {
  return {key / tile.keys - stepped.begin / tile.keys, key + tile.keys >= stepped.end};
}

// HSTU's steps for one tile of keys. They fall from first(), until there is a negative one.
struct HstuWalk {
  HstuTiles tiles;
  StepTile tile;
  int32_t key;

  SERRATE_HOST_DEVICE int32_t first() const { return after(kMaxSequenceLength); }
  SERRATE_HOST_DEVICE int32_t after(int32_t query) const {
    return tiles.queries_before(query, tile.queries, key, tile.keys);
  }
  SERRATE_HOST_DEVICE ReductionOrder order(int32_t query) const {
    const KeyRuns runs = tiles.runs(query, tile.queries, tile.keys, tile.keys);
    return reduction_order(tile, runs.keys, runs.without_gap(key));
  }
};

// The workspace's arrays over [heads, rows of q].
struct RowScratch {
  int64_t head_rows = 0;
  int64_t batch_rows = 0;  // 0 if q is packed.
  int32_t sum_columns = 0;
  // These three hold RowTerms. The lse is +inf in a row that sees nothing, so that its weights are 0.
  float* lse = nullptr;
  float* minus_delta = nullptr;
  float* shift = nullptr;
  float* sink_terms = nullptr;  // Each row's share of the gradient of its sink, if that is wanted.
  int32_t* shares = nullptr;    // At a tile's first row: how many are in.
  float* sums = nullptr;        // `sum_columns` for each row.

  // `row` includes the sequence's first row.
  SERRATE_HOST_DEVICE int64_t index(int64_t sequence, int64_t row, int64_t head) const {
    return head * head_rows + sequence * batch_rows + row;
  }
};

// In a deterministic call, the gradient of a score term is summed along the axes that it lacks by a single block.
struct SerialAxes {
  bool batch = false;
  bool heads = false;
  bool keys = false;
  // A relative table is small, so the batch is dealt into this many hands, each with a copy. They are summed last.
  int32_t table_copies = 1;
  float* tables = nullptr;

  SERRATE_HOST_DEVICE explicit operator bool() const { return batch || heads || keys; }
};

// The general kernel's progress with long sequences that have a row whose lse is coarse. The first kernel clears it.
struct CoarseWork {
  int32_t exists;
  uint32_t next_tile;  // Of queries.
  int32_t tiles_done;
  uint32_t next_half;  // Of the items of the kernel before.
};

// Whose schedule a call has. The general kernel follows the other two, and takes only the sequences with a coarse row.
enum class LongKernel : uint8_t { kHopper, kPlain, kGeneral };

// What every kernel of one call is given.
struct BackwardCall {
  AttentionBackwardProblem problem;
  AttentionCall listing;              // For the forward pass's list of long sequences, by their tiles of queries.
  uint32_t* key_items_end = nullptr;  // For each entry of that list: the end of its KeyItems' numbers.
  CoarseWork* coarse_work = nullptr;
  int32_t* has_coarse_row = nullptr;  // For each sequence; set only for the long ones.
  Schedule schedule;
  RowScratch scratch;
  SerialAxes serial;
  int32_t group_size = 0;
  int32_t block_heads = 0;   // The key heads of a sequence that a block of the first kernel takes.
  int32_t delta_keys = 0;    // The Hopper kernel itself finds delta for a sequence with no more keys.
  int32_t first_column = 0;  // Of the gradients' slice. The kernels run once for each, with heads of more than 256.
  LongKernel kernel = LongKernel::kGeneral;
  bool inputs_aligned = false;  // Every row of q, k, v, out and grad_out starts and ends on 16 bytes.
  bool outputs_aligned = false;
  bool shapes_scores = false;  // They take more than a positive scale and a mask.
  bool drops = false;

  SERRATE_HOST_DEVICE bool leaves_delta(const WorkEntry& entry) const {
    return delta_keys > 0 && entry.keys <= delta_keys;
  }

  SERRATE_HOST_DEVICE int32_t slices() const {
    return ceil_div(greater(problem.forward.head_dim, problem.forward.value_dim), kSliceWidth);
  }
  // The slices enter a dot product in this order. The gradients' own is last, as the step goes on with it.
  SERRATE_HOST_DEVICE int32_t slice_column(int32_t index) const {
    const int32_t column = first_column + (index + 1) * kSliceWidth, end = slices() * kSliceWidth;
    return column < end ? column : column - end;
  }

  SERRATE_HOST_DEVICE bool has_term_gradients() const {
    return problem.grad_bias || problem.grad_block_bias || problem.grad_relative_bias || problem.grad_time_bias;
  }
};

}  // namespace serrate::cuda::backward
