// A validated attention call, and the index logic that every back end shares.
#pragma once

#include <cstdint>

#include "core/dtype.hpp"
#include "core/math/dropout.hpp"
#include "core/math/hstu.hpp"
#include "core/offsets.hpp"
#include "core/problems/kv_cache.hpp"

namespace serrate {

inline constexpr int64_t kAttentionTag = tag("attn");
inline constexpr int64_t kPaddedAttentionTag = tag("pad_attn");
inline constexpr int64_t kHstuTag = tag("hstu");
inline constexpr int64_t kBadQueryOffset = tag("q_offset");
inline constexpr int64_t kBadKeyOffset = tag("k_offset");
inline constexpr int64_t kBadQueryLength = tag("q_length");
inline constexpr int64_t kBadKeyLength = tag("k_length");
inline constexpr int64_t kSequenceTooLong = tag("too_long");
inline constexpr int64_t kBiasTooFewRows = tag("bias_row");
inline constexpr int64_t kBiasTooFewColumns = tag("bias_col");
inline constexpr int64_t kBlocksTooFew = tag("blocks");
inline constexpr int64_t kBadContextCount = tag("contexts");
inline constexpr int64_t kBadTargetCount = tag("targets");
inline constexpr int64_t kTooManyQueries = tag("queries");

inline constexpr int kMaxHeadDim = 576;
inline constexpr int kMaxHstuHeadDim = 256;
// Sums of a position, a length and a window then fit in 32 bits.
inline constexpr int32_t kMaxSequenceLength = 1 << 29;
inline constexpr int32_t kNoWindow = 1 << 30;

// q, k, v, out or lse. Strides are in elements; a packed tensor's batch stride is 0.
struct HeadRows {
  void* data = nullptr;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;
  int64_t head_stride = 0;

  // `row` includes the sequence's first row.
  SERRATE_HOST_DEVICE int64_t offset(int64_t batch, int64_t row, int64_t head) const {
    return batch * batch_stride + row * row_stride + head * head_stride;
  }
};

// How the query side or the key side is divided into sequences.
struct AttentionSide {
  IndexArray offsets;  // Absent when padded, and for a packed tensor that is one sequence.
  IndexArray lengths;  // Absent when every sequence fills its slot.
  int64_t rows = 0;    // Of the whole tensor if packed, else of one entry.
  bool is_packed = false;
};

// An array that is added to the scores. An axis that broadcasts has stride 0.
struct ScoreTerm {
  const void* data = nullptr;
  DType dtype = DType::kNone;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  SERRATE_HOST_DEVICE explicit operator bool() const { return dtype != DType::kNone; }
};

// DeBERTa's terms of the scores. Each query, or each key, has a row of them, and the distance chooses the column.
// Only the graph layer gives them, and only the CPU's and the portable kernel's forward passes read them.
struct DisentangledTerms {
  HeadRows by_query, by_key;  // Of the problem's type. Either may be absent.
  // [2][2 * radius + 1], for by_query and for by_key: the column at radius + the clamped j - p.
  const int32_t* columns = nullptr;
  int32_t radius = 0;

  SERRATE_HOST_DEVICE explicit operator bool() const { return columns != nullptr; }
  SERRATE_HOST_DEVICE int32_t entry(bool is_by_key, int32_t distance) const {
    return (is_by_key ? 3 * radius + 1 : radius) + lesser(greater(distance, -radius), radius);
  }
};

struct Sequence {
  int64_t first_query = 0;  // Rows within the packed tensor; 0 when padded.
  int64_t first_key = 0;
  int64_t query_slot = 0;  // Rows from `queries` up to here are padding, written as zeros.
  int32_t queries = 0;
  int32_t keys = 0;
};

// A count for each sequence, or one for all that have a key.
struct TokenCounts {
  IndexArray each;
  int32_t common = 0;

  SERRATE_HOST_DEVICE int64_t of(int64_t index, int64_t keys) const {
    return each ? each[index] : keys > 0 ? common : 0;
  }
};

// With these, a visible pair's weight is out_scale * silu(scale * (dot + relative_bias + time_bias)), and there is no
// softmax. Both sides are packed, with no lengths. The problem's windows are open, and it has no lse, cap, dropout,
// cache or other term.
struct HstuTerms {
  TokenCounts contexts, targets;
  ScoreTerm time_bias;                // Indexed by head and column: the pair's time_bucket(), or last_bucket if less.
  IndexArray key_times, query_times;  // Indexed by row. query_times may be absent.
  int32_t last_bucket = 0;
  int32_t group_size = 0;
  int32_t window = kNoWindow;
  int32_t full_rows = 0;
  float out_scale = 0;

  SERRATE_HOST_DEVICE explicit operator bool() const { return group_size != 0; }

  SERRATE_HOST_DEVICE bool has_counts() const {
    return has_own_counts() || contexts.common != 0 || targets.common != 0;
  }
  // Whether even an empty sequence may have a bad one.
  SERRATE_HOST_DEVICE bool has_own_counts() const { return contexts.each || targets.each; }

  SERRATE_HOST_DEVICE Fault check(int64_t index, int64_t queries, int64_t keys) const {
    if (queries > keys) return {kTooManyQueries, 0, index, queries};
    const int64_t leading = contexts.of(index, keys), trailing = targets.of(index, keys);
    if (leading < 0 || leading > keys) return {kBadContextCount, 0, index, leading};
    if (trailing < 0 || trailing > keys - leading) return {kBadTargetCount, 0, index, trailing};
    return {};
  }

  // Of a sequence that read_sequence() has passed.
  SERRATE_HOST_DEVICE HstuMask mask(int64_t index, int32_t keys) const {
    return mask(keys, static_cast<int32_t>(contexts.of(index, keys)),
                keys - static_cast<int32_t>(targets.of(index, keys)));
  }
  SERRATE_HOST_DEVICE HstuMask mask(int32_t keys, int32_t leading, int32_t first_target) const {
    const int32_t first_lifted = full_rows > 0 ? greater(first_target - full_rows, 0) : keys;
    return {keys, leading, first_target, group_size, window, first_lifted};
  }

  // `query` counts from the sequence's first query.
  SERRATE_HOST_DEVICE int64_t query_time(const Sequence& sequence, int32_t query) const {
    if (query_times) return query_times[sequence.first_query + query];
    return key_times[sequence.first_key + lesser(query + sequence.keys - sequence.queries + 1, sequence.keys - 1)];
  }
};

struct AttentionProblem {
  DType dtype = DType::kNone;  // Of out, and of q, k and v unless they are FP8.
  int32_t heads = 0;
  int32_t kv_heads = 0;
  int32_t head_dim = 0;
  int32_t value_dim = 0;
  int64_t batch = 0;
  HeadRows q, k, v, out, lse;  // lse.data is null when it is not wanted.
  AttentionSide query_side, key_side;
  int32_t pre_cache_length = 0;

  float scale = 0;
  float softcap = 0;
  int32_t window_left = kNoWindow;  // Key j is visible from position p if p - left <= j <= p + right.
  int32_t window_right = kNoWindow;
  bool align_top_left = false;
  bool batch_invariant = false;
  bool allow_tf32 = false;

  ScoreTerm bias;
  int64_t bias_rows = 0;  // The most queries and keys that `bias` covers.
  int64_t bias_columns = 0;
  ScoreTerm block_bias;  // Indexed by head and column: the block's start + i * keys + j.
  int64_t block_bias_elements = 0;
  ScoreTerm relative_bias;  // Indexed by head and column: relative_radius + the clamped j - p.
  int32_t relative_radius = 0;
  ScoreTerm alibi_slopes;  // Indexed by batch and head.
  ScoreTerm sinks;         // Indexed by head.
  Dropout dropout;         // Of the weights, by core/math/attention_dropout.hpp. The log-sum-exp ignores it.
  CacheFormat cache;       // If it is paged, the batch stride of k and v is that of their pages.
  DisentangledTerms disentangled;
  HstuTerms hstu;

  SERRATE_HOST_DEVICE DType query_dtype() const { return cache.has_float8_queries ? DType::kFloat8 : dtype; }
  SERRATE_HOST_DEVICE DType key_dtype() const { return cache.is_float8 ? DType::kFloat8 : dtype; }
  SERRATE_HOST_DEVICE int32_t group_size() const { return heads / kv_heads; }
  // Query i stands at position i + diagonal.
  SERRATE_HOST_DEVICE int32_t diagonal(int32_t queries, int32_t keys) const {
    return align_top_left ? 0 : keys - queries;
  }
  // The keys visible from `position` are [first_visible, end_visible), which may be empty.
  SERRATE_HOST_DEVICE int32_t first_visible(int32_t position) const { return greater(position - window_left, 0); }
  SERRATE_HOST_DEVICE int32_t end_visible(int32_t position, int32_t keys) const {
    return lesser(position + window_right + 1, keys);
  }
};

struct KeyRange {
  int32_t begin;
  int32_t end;  // May lie before `begin`.
};

// The keys that some query of the sequence sees.
SERRATE_HOST_DEVICE KeyRange seen_keys(const AttentionProblem& problem, const Sequence& sequence) {
  if (sequence.queries == 0) return {};
  const int32_t first = problem.diagonal(sequence.queries, sequence.keys);
  return {problem.first_visible(first), problem.end_visible(first + sequence.queries - 1, sequence.keys)};
}

namespace detail {

struct Slot {
  int64_t first = 0;
  int64_t rows = 0;
  int64_t used = 0;
};

SERRATE_HOST_DEVICE Fault read_slot(const AttentionSide& side, int64_t index, int64_t extra_rows, int64_t bad_offset,
                                    int64_t bad_length, Slot& slot) {
  slot.first = side.offsets ? side.offsets[index] : 0;
  const int64_t end = side.offsets ? side.offsets[index + 1] : side.rows;
  const int64_t length = side.lengths ? side.lengths[index] : 0;
  if (const Fault fault = check_segment(index, slot.first, end, side.rows, bad_offset)) return fault;
  slot.rows = end - slot.first;
  if (side.lengths && (length < 0 || length > slot.rows - extra_rows)) return {bad_length, 0, index, length};
  slot.used = side.lengths ? length + extra_rows : slot.rows;
  if (slot.used > kMaxSequenceLength) return {kSequenceTooLong, 0, index, slot.used};
  return {};
}

}  // namespace detail

// Reads sequence `index`, or returns its fault and leaves `sequence` alone. The packed blocks' size is not checked
// here, since it needs a running sum.
SERRATE_HOST_DEVICE Fault read_sequence(const AttentionProblem& problem, int64_t index, Sequence& sequence) {
  detail::Slot query, key;
  if (const Fault fault = read_slot(problem.query_side, index, 0, kBadQueryOffset, kBadQueryLength, query))
    return fault;
  const int64_t pre_cache = query.used > 0 ? problem.pre_cache_length : 0;
  if (const Fault fault = read_slot(problem.key_side, index, pre_cache, kBadKeyOffset, kBadKeyLength, key))
    return fault;
  if (problem.bias && query.used > 0 && key.used > 0) {
    if (query.used > problem.bias_rows) return {kBiasTooFewRows, 0, index, query.used};
    if (key.used > problem.bias_columns) return {kBiasTooFewColumns, 0, index, key.used};
  }
  if (problem.hstu) {
    if (const Fault fault = problem.hstu.check(index, query.used, key.used)) return fault;
  }
  sequence = {query.first, key.first, query.rows, static_cast<int32_t>(query.used), static_cast<int32_t>(key.used)};
  return {};
}

}  // namespace serrate
