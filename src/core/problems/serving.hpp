// Validated calls of rotary embedding, appending and merging, and the logic that every back end shares.
#pragma once

#include <cfloat>
#include <cmath>

#include "core/problems/attention.hpp"

namespace serrate {

inline constexpr int64_t kRotaryTag = tag("rotary");
inline constexpr int64_t kAppendTag = tag("append");
inline constexpr int64_t kBadTokenCount = tag("n_tokens");
inline constexpr int64_t kBadPosition = tag("position");
inline constexpr int64_t kCacheFull = tag("full");
inline constexpr int64_t kTooFewAngles = tag("angles");
inline constexpr int64_t kBadKeyScale = tag("k_scale");
inline constexpr int64_t kBadValueScale = tag("v_scale");

struct Rotation {
  const void* cos = nullptr;
  const void* sin = nullptr;
  int64_t cos_stride = 0;
  int64_t sin_stride = 0;
  int64_t positions = 0;
  DType dtype = DType::kNone;
  int32_t pairs = 0;  // 0 if nothing is rotated.
  bool is_interleaved = false;
  bool is_inverse = false;

  SERRATE_HOST_DEVICE void rotate(float& a, float& b, float cosine, float sine) const {
    if (is_inverse) sine = -sine;
    const float first = a * cosine - b * sine;
    b = a * sine + b * cosine;
    a = first;
  }
};

// The way of q, k or v: into the cache, or to the same row of another tensor.
struct TokenRoute {
  HeadRows from, to;
  HeadScales scales;
  DType to_dtype = DType::kNone;
  int32_t heads = 0;  // 0 if the call has no such tensor.
  int32_t dim = 0;
  bool is_rotated = false;
  bool is_cached = false;
};

// Keys [begin, end) of a sequence are new.
struct NewTokens {
  int32_t begin = 0;
  int32_t end = 0;
};

SERRATE_HOST_DEVICE void write_index(const IndexArray& array, int64_t index, int32_t value) {
  void* const data = const_cast<void*>(array.data);
  if (array.is_wide) {
    static_cast<int64_t*>(data)[index * array.stride] = value;
  } else {
    static_cast<int32_t*>(data)[index * array.stride] = value;
  }
}

// An append. Rotary embedding alone is one whose only route is not to a cache.
struct AppendProblem {
  static constexpr int kRoutes = 3;

  DType dtype = DType::kNone;
  int64_t batch = 0;
  AttentionSide side;
  IndexArray starts;                      // Absent if every sequence starts at 0.
  IndexArray new_lengths;                 // An optional output.
  int32_t* ends = nullptr;                // The same, for a later step of one call. Zeros after a fault.
  Fault* held = nullptr;                  // That of a later CommitProblem, to be cleared first.
  int64_t capacity = kMaxSequenceLength;  // Of one sequence.
  PageTable pages;
  Rotation rotation;
  TokenRoute routes[kRoutes];  // Of q, k and v.

  SERRATE_HOST_DEVICE int64_t rows() const { return side.is_packed ? side.rows : side.rows * batch; }

  // Makes every check of a sequence but that of its pages.
  SERRATE_HOST_DEVICE Fault read(int64_t sequence, NewTokens& tokens) const {
    detail::Slot slot;
    if (const Fault fault = read_slot(side, sequence, 0, kBadOffset, kBadTokenCount, slot)) return fault;
    const int64_t begin = starts ? starts[sequence] : 0;
    if (begin < 0 || begin > kMaxSequenceLength) return {kBadPosition, 0, sequence, begin};
    const int64_t end = begin + slot.used;
    if (rotation.pairs > 0 && slot.used > 0 && end > rotation.positions) return {kTooFewAngles, 0, sequence, end - 1};
    if (end > capacity) return {end > kMaxSequenceLength ? kSequenceTooLong : kCacheFull, 0, sequence, end};
    tokens = {static_cast<int32_t>(begin), static_cast<int32_t>(end)};
    return {};
  }

  SERRATE_HOST_DEVICE Fault read_with_pages(int64_t sequence, NewTokens& tokens) const {
    if (const Fault fault = read(sequence, tokens)) return fault;
    return pages.check(sequence, tokens.begin, tokens.end);
  }

  // Dividing by zero, Inf or NaN would lose the new tokens. Threads share the heads as in PageTable::check().
  SERRATE_HOST_DEVICE Fault check_scales(int first = 0, int step = 1) const {
    for (int index = 1; index < kRoutes; ++index) {
      const TokenRoute& route = routes[index];
      for (int32_t head = first; route.scales.data != nullptr && head < route.heads; head += step) {
        const float size = std::fabs(route.scales[head]);
        if (size >= FLT_MIN && size <= FLT_MAX) continue;
        return {index == 1 ? kBadKeyScale : kBadValueScale, 0, head, 0};
      }
    }
    return {};
  }

  SERRATE_HOST_DEVICE void write_length(int64_t sequence, int32_t length) const {
    if (ends != nullptr) ends[sequence] = length;
    if (new_lengths) write_index(new_lengths, sequence, length);
  }
};

// The last step of a call that appends and then goes on: it advances the lengths, unless some step met a fault.
struct CommitProblem {
  int64_t batch = 0;
  const int32_t* ends = nullptr;
  IndexArray new_lengths;
  Fault* held = nullptr;  // Where a GPU's earlier steps report. This step passes it on.
};

// What a row of a packed or padded tensor is.
struct Token {
  int64_t entry = 0;  // With `row`, its place along the tensor's leading axes.
  int64_t row = 0;
  int64_t sequence = 0;
  int64_t index = 0;  // Within the sequence.
  bool is_padding = false;
};

// `row` counts over the leading axes. It reads no further than the offsets and lengths, whatever they hold.
SERRATE_HOST_DEVICE Token token_at(const AttentionSide& side, int64_t batch, int64_t row) {
  Token token{0, row, 0, row};
  if (!side.is_packed) {
    token.sequence = token.entry = row / side.rows;
    token.index = token.row = row - token.entry * side.rows;
  } else if (side.offsets) {
    if (row < side.offsets[0] || row >= side.offsets[batch]) return {0, row, 0, 0, true};
    for (int64_t end = batch; end - token.sequence > 1;) {
      const int64_t middle = (token.sequence + end) / 2;
      (side.offsets[middle] <= row ? token.sequence : end) = middle;
    }
    token.index = row - side.offsets[token.sequence];
  }
  token.is_padding = side.lengths && token.index >= side.lengths[token.sequence];
  return token;
}

struct AttentionResult {
  HeadRows out, lse;
  DType dtype = DType::kNone;
};

struct MergeProblem {
  int64_t batch = 0;  // 1 if packed.
  int64_t tokens = 0;
  int32_t heads = 0;
  int32_t dim = 0;
  AttentionResult a, b, merged;  // merged.lse.data is null when it is not wanted.
};

// How two results of one row are joined.
class MergeWeights {
 public:
  SERRATE_HOST_DEVICE MergeWeights(float lse_a, float lse_b) : has_a_(lse_a != -INFINITY), has_b_(lse_b != -INFINITY) {
    if (!has_a_ && !has_b_) return;
    const float top = greater(lse_a, lse_b);
    const float a = expf(lse_a - top);
    const float b = expf(lse_b - top);
    a_ = a / (a + b);
    b_ = b / (a + b);
    lse_ = top + logf(a + b);
  }

  SERRATE_HOST_DEVICE float lse() const { return lse_; }
  SERRATE_HOST_DEVICE float mix(float a, float b) const { return (has_a_ ? a_ * a : 0) + (has_b_ ? b_ * b : 0); }

 private:
  bool has_a_, has_b_;
  float a_ = 0;
  float b_ = 0;
  float lse_ = -INFINITY;
};

}  // namespace serrate
