// Validated jagged calls, and the index logic that every back end shares. Strides are in elements. Any size may be 0,
// and the data of an empty tensor may be null.
#pragma once

#include <cstdint>

#include "core/dtype.hpp"
#include "core/offsets.hpp"
#include "core/problems/attention.hpp"

namespace serrate {

inline constexpr int64_t kLengthsToOffsetsTag = tag("len2off");
inline constexpr int64_t kMaskToOffsetsTag = tag("mask2off");
inline constexpr int64_t kJaggedJaggedTag = tag("jj_bmm");
inline constexpr int64_t kJaggedDenseTag = tag("jd_bmm");
inline constexpr int64_t kPairwiseTag = tag("pair_bmm");
inline constexpr int64_t kSquareJaggedTag = tag("sq_bmm");
inline constexpr int64_t kJaggedSoftmaxTag = tag("softmax");
inline constexpr int64_t kJaggedSoftmaxBackwardTag = tag("dsoftmax");
inline constexpr int64_t kJaggedReduceTag = tag("reduce");
inline constexpr int64_t kJaggedReduceBackwardTag = tag("dreduce");
inline constexpr int64_t kJaggedToPaddedTag = tag("pad");
inline constexpr int64_t kPaddedToJaggedTag = tag("unpad");
inline constexpr int64_t kJaggedElementwiseTag = tag("elemwise");
inline constexpr int64_t kJaggedSelectTag = tag("select");
inline constexpr int64_t kJaggedSelectBackwardTag = tag("dselect");
inline constexpr int64_t kJaggedConcatTag = tag("concat");
inline constexpr int64_t kJaggedSplitTag = tag("split");

inline constexpr int64_t kBadLength = tag("length");
inline constexpr int64_t kTotalTooLarge = tag("total");
inline constexpr int64_t kBadIndex = tag("index");
inline constexpr int64_t kBadStart = tag("start");
inline constexpr int64_t kBadOutOffset = tag("o_offset");
inline constexpr int64_t kCapacityTooSmall = tag("capacity");
inline constexpr int64_t kBadXOffset = tag("x_offset");
inline constexpr int64_t kBadYOffset = tag("y_offset");
inline constexpr int64_t kJoinedTooShort = tag("joined");

// Beyond the size of any tensor.
inline constexpr int64_t kNoMaxLength = int64_t{1} << 56;

struct Segment {
  int64_t first = 0;
  int64_t length = 0;
  int64_t used = 0;  // The length after max_length.
};

// How `rows` rows are divided.
struct Segments {
  IndexArray offsets;
  int64_t count = 0;  // At most 2^30.
  int64_t rows = 0;
  int64_t max_length = kNoMaxLength;

  // Checks offsets[index], for index in [0, count]. The first that fails is the call's fault.
  SERRATE_HOST_DEVICE Fault check_offset(int64_t index, int64_t kind = kBadOffset) const {
    const int64_t value = offsets[index];
    const int64_t least = index == 0 ? 0 : offsets[index - 1];
    return value < least || value > rows ? Fault{kind, 0, index, value} : Fault{};
  }

  // For offsets that were checked.
  SERRATE_HOST_DEVICE Segment operator[](int64_t index) const {
    const int64_t first = offsets[index];
    const int64_t length = offsets[index + 1] - first;
    return {first, length, lesser(length, max_length)};
  }
};

// [rows, width], or [batch, positions, width] when padded.
struct Rows {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t batch_stride = 0;
  int64_t positions = 0;
  bool is_padded = false;

  // Where row `position` of a segment starts.
  SERRATE_HOST_DEVICE int64_t offset(int64_t segment, int64_t first_row, int64_t position) const {
    return is_padded ? segment * batch_stride + position * row_stride : (first_row + position) * row_stride;
  }
};

// [batch, positions] of any integer type or bool.
struct Mask {
  const void* data = nullptr;
  int64_t batch_stride = 0;
  int64_t position_stride = 0;
  int64_t positions = 0;
  int element_bytes = 0;

  SERRATE_HOST_DEVICE explicit operator bool() const { return element_bytes != 0; }
  SERRATE_HOST_DEVICE bool keeps(int64_t segment, int64_t position) const {
    const int64_t index = segment * batch_stride + position * position_stride;
    if (element_bytes == 1) return static_cast<const uint8_t*>(data)[index] != 0;
    if (element_bytes == 4) return static_cast<const int32_t*>(data)[index] != 0;
    return static_cast<const int64_t*>(data)[index] != 0;
  }
};

// A vector of int32 or int64 that is written.
struct OffsetsOutput {
  void* data = nullptr;
  int64_t stride = 0;
  bool is_wide = false;

  IndexArray array() const { return {data, stride, is_wide}; }
  // A larger total is the fault kTotalTooLarge, at the first entry that exceeds this, with the value 0.
  SERRATE_HOST_DEVICE int64_t largest() const { return is_wide ? INT64_MAX : INT32_MAX; }
  SERRATE_HOST_DEVICE void set(int64_t index, int64_t value, int64_t base = 0) const {
    if (is_wide) {
      static_cast<int64_t*>(data)[base + index * stride] = value;
    } else {
      static_cast<int32_t*>(data)[base + index * stride] = static_cast<int32_t>(value);
    }
  }
};

// Running sums of `lengths`, or of the counts of `mask` if that is given. A negative length is the fault kBadLength.
// A fault's index counts on through the lists: list * count + index for a length, list * (count + 1) + index for a
// total.
struct OffsetsProblem {
  int64_t lists = 1;
  int64_t count = 0;
  IndexArray lengths;
  int64_t lengths_list_stride = 0;
  Mask mask;
  OffsetsOutput offsets;
  int64_t offsets_list_stride = 0;

  SERRATE_HOST_DEVICE int64_t length(int64_t list, int64_t index) const {
    return IndexArray{lengths.data, 1, lengths.is_wide}[list * lengths_list_stride + index * lengths.stride];
  }
};

// out[b] = X_b^T Y_b. A transposed output has had x and y exchanged, so its rows are contiguous.
struct JaggedJaggedProblem {
  DType dtype = DType::kNone;
  Segments segments;
  int64_t m = 0;
  int64_t n = 0;
  Rows x, y;
  Rows out;  // Padded: [batch, m, n].
};

// out_b = X_b y[b] + bias[b].
struct JaggedDenseProblem {
  DType dtype = DType::kNone;
  Segments segments;
  int64_t k = 0;
  int64_t n = 0;
  Rows x;
  Rows y;  // Padded: [batch, k, n], or [batch, n, k] if y_is_transposed.
  bool y_is_transposed = false;
  Rows bias;  // Row b is segment b's. Null data when absent.
  Rows out;
};

// Square-jagged. Block b starts at the sum of length^2 (not used^2) before it, and its rows are `length` apart.
struct Blocks {
  void* data = nullptr;
  int64_t elements = 0;

  // Checks the block of segment `index`, which starts at `start`.
  SERRATE_HOST_DEVICE Fault check(int64_t index, int64_t start, int64_t length) const {
    if (length > kMaxSequenceLength) return {kSequenceTooLong, 0, index, length};
    const int64_t end = start + length * length;
    return end > elements ? Fault{kBlocksTooFew, 0, index, end} : Fault{};
  }
};

// Block b = X_b Y_b^T, with zeros outside its top left used x used.
struct PairwiseProblem {
  DType dtype = DType::kNone;
  Segments segments;
  int64_t k = 0;
  Rows x, y;
  Blocks out;
};

// out_b = A_b Y_b or A_b^T Y_b, over the top left used x used of each block.
struct SquareJaggedProblem {
  DType dtype = DType::kNone;
  Segments segments;
  int64_t n = 0;
  Blocks blocks;
  bool transpose = false;
  Rows y, out;
};

// What takes a statistic down each column of a segment.
enum class ColumnOperation {
  kSum,              // x -> summary
  kMean,             // x -> summary
  kMax,              // x -> summary
  kSoftmax,          // x -> out, which may be x
  kSoftmaxBackward,  // x is the gradient and y the softmax -> out, which may be x
  kSumBackward,      // summary is the gradient -> out
  kMeanBackward,     // summary is the gradient -> out
  kMaxBackward,      // summary is the gradient and x the values -> out. Ties share evenly, and NaN ties with NaN.
};

struct ColumnProblem {
  ColumnOperation operation = ColumnOperation::kSum;
  DType dtype = DType::kNone;
  Segments segments;
  int64_t width = 0;
  Rows x, y, out;
  Rows summary;  // Row b is segment b's.

  // Then nothing bounds the other sizes, and a loop over them could take hours.
  bool has_no_output() const {
    using enum ColumnOperation;
    const bool summarises = operation == kSum || operation == kMean || operation == kMax;
    return width == 0 || (segments.rows == 0 && !summarises);
  }
};

enum class ElementwiseOperation { kCopy, kAdd, kMultiply };

// kCopy moves x, of any type, between the jagged and the padded form. The others have a jagged x, and y and out of
// either form; out may be x or y. A y with a row for each segment is padded, with endless positions and a row stride of
// 0.
struct ElementwiseProblem {
  ElementwiseOperation operation = ElementwiseOperation::kCopy;
  DType dtype = DType::kNone;
  Segments segments;
  int64_t width = 0;
  Rows x, y, out;
  bool y_is_column = false;   // y is jagged, with one element a row.
  Mask mask;                  // kCopy only.
  uint64_t padding_bits = 0;  // One element of `dtype` in the low bytes, for the positions of a padded out.
};

// Which rows of which segments are taken. The offsets are checked first, all of them.
struct Selection {
  Segments segments;
  int64_t count = 0;
  IndexArray indices, starts;  // Each may be absent.

  // Reads entry `entry`: the segment, and its rows from the start on. Or returns its fault.
  SERRATE_HOST_DEVICE Fault read(int64_t entry, int64_t& index, Segment& taken) const {
    index = indices ? indices[entry] : entry;
    if (index < 0 || index >= segments.count) return {kBadIndex, 0, entry, index};
    const Segment whole = segments[index];
    const int64_t start = starts ? starts[entry] : 0;
    if (start < 0 || start > whole.length) return {kBadStart, 0, entry, start};
    taken = {whole.first + start, whole.length - start, lesser(whole.length - start, segments.max_length)};
    return {};
  }
};

// An entry that ends past `capacity` is the fault kCapacityTooSmall, with that entry's index and end.
struct SelectProblem {
  DType dtype = DType::kNone;
  Selection selection;
  int64_t width = 0;
  Rows values, out;
  bool has_out = false;
  int64_t capacity = 0;
  OffsetsOutput out_offsets;
};

// Entry j adds its rows of grad_out, as many as its segment has from the start on, to grad_values.
struct SelectBackwardProblem {
  DType dtype = DType::kNone;
  Selection selection;
  Segments out_segments;  // Their faults are kBadOutOffset.
  int64_t width = 0;
  Rows grad_out, grad_values;
};

// Two divisions into as many segments. Joined, segment b starts at row x.offsets[b] + y.offsets[b].
struct SegmentPairs {
  Segments x, y;
  int64_t count = 0;
  int64_t joined_rows = 0;
  int64_t largest = INT64_MAX;  // That a joined offset may be.

  // As Segments::check_offset(), with kinds of its own.
  SERRATE_HOST_DEVICE Fault check_offset(int64_t index, int64_t /*kind*/ = 0) const {
    if (const Fault fault = x.check_offset(index, kBadXOffset)) return fault;
    if (const Fault fault = y.check_offset(index, kBadYOffset)) return fault;
    // A negative offset passes only after an earlier bad one, and must not overflow the sum.
    const int64_t sum = greater(x.offsets[index], int64_t{0}) + greater(y.offsets[index], int64_t{0});
    if (sum > joined_rows) return {kJoinedTooShort, 0, index, sum};
    return sum > largest ? Fault{kTotalTooLarge, 0, index, 0} : Fault{};
  }
};

// Each segment of `joined` is that of x and then that of y. Either it is written, with its offsets, or they are.
struct JoinProblem {
  DType dtype = DType::kNone;
  SegmentPairs pairs;
  int64_t width = 0;
  Rows x, y, joined;
  bool splits = false;
  OffsetsOutput joined_offsets;
};

}  // namespace serrate
