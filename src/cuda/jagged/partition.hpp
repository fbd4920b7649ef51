// How jagged work is shared out without a scheduling pass.
//
// The segments lie end to end on a line, each as long as its cost: so much for each row, and so much for being there.
// A position on the line follows from one offset, so a block finds its own equal part by a search, and walks the
// segments from there. Offsets are clamped as they are read, so bad ones waste work but never leave the tensors.
#pragma once

#include "core/problems/jagged.hpp"

namespace serrate::cuda {

SERRATE_HOST_DEVICE int64_t clamped_offset(const Segments& segments, int64_t index) {
  return lesser(greater(segments.offsets[index], int64_t{0}), segments.rows);
}

// Where row `row` of a joined segment lies. Each is -1 unless that tensor holds the row, whatever the offsets.
struct SideRows {
  int64_t x = -1;
  int64_t y = -1;
};

SERRATE_HOST_DEVICE SideRows side_rows(const SegmentPairs& pairs, int64_t index, int64_t row) {
  const int64_t x = clamped_offset(pairs.x, index) + row, x_end = clamped_offset(pairs.x, index + 1);
  if (x < x_end) return {x, -1};
  const int64_t y = clamped_offset(pairs.y, index) + x - x_end;
  return {-1, y < pairs.y.rows ? y : -1};
}

// The other way: where a row of x or y, in segment `index`, lies in the joined tensor, or -1 if beyond it.
SERRATE_HOST_DEVICE int64_t joined_row(const SegmentPairs& pairs, bool is_y, int64_t index, int64_t own_row) {
  const int64_t row = own_row + (is_y ? clamped_offset(pairs.x, index + 1) : clamped_offset(pairs.y, index));
  return row < pairs.joined_rows ? row : -1;
}

struct Partition {
  int64_t parts = 1;
  int64_t row_cost = 1;                   // 0 keeps every segment whole.
  int64_t segment_cost = 1;               // At least 1.
  const int64_t* block_starts = nullptr;  // If given, a row also costs its segment's length.
  int64_t least_share = 1;                // At least the cost of `grain` rows, wherever spans are summed.
  int32_t grain = 1;                      // A power of two. A segment is cut at a multiple of this many rows.
  int32_t slack_sixteenths = 0;           // Of a share, at most 8: a cut this near a segment's end moves there.

  // Takes up to `most` parts, but no more than the segments can fill.
  void choose_parts(int64_t most, const Segments& segments, int64_t block_elements = 0) {
    const int64_t longest_line = segments.rows * row_cost + segments.count * segment_cost + block_elements;
    parts = greater(lesser(most, ceil_div(longest_line, least_share)), int64_t{1});
  }
};

// Rows [begin, end) of one segment. Exactly one span of each segment, even of an empty one, has begin == 0.
struct Span {
  int64_t index = 0;
  Segment segment;
  int64_t begin = 0;
  int64_t end = 0;

  SERRATE_HOST_DEVICE int64_t used_end() const { return lesser(end, segment.used); }
  // Whether a sum over the segment's used rows is made by this span alone, or by it and others.
  SERRATE_HOST_DEVICE bool is_whole() const { return begin == 0 && end >= segment.used; }
  SERRATE_HOST_DEVICE bool is_partial() const { return !is_whole() && begin < segment.used; }
};

// A part has at most two partial spans: one that ends a segment or goes on with it, and one that begins another.
SERRATE_HOST_DEVICE int64_t partial_slot(int64_t part, bool begins_segment) {
  return begins_segment ? 2 * part : 2 * part - 1;
}

SERRATE_HOST_DEVICE int64_t partial_slots(int64_t parts) { return 2 * (parts - 1); }

// The parts that hold the partial spans of one segment, in order.
struct Split {
  int64_t first_part = 0;
  int64_t spans = 0;

  SERRATE_HOST_DEVICE int64_t slot(int64_t span) const { return partial_slot(first_part + span, span == 0); }
};

// A partition laid over the offsets' present values.
class Line {
 public:
  SERRATE_HOST_DEVICE Line(const Segments& segments, const Partition& partition)
      : segments_(segments), partition_(partition), origin_(position(0)), end_(position(segments.count)) {
    share_ = greater(ceil_div(end_ - origin_, partition.parts), partition.least_share);
  }

  SERRATE_HOST_DEVICE int64_t position(int64_t index) const {
    return position(index, clamped_offset(segments_, index));
  }
  SERRATE_HOST_DEVICE int64_t start(int64_t part) const { return origin_ + part * share_; }
  SERRATE_HOST_DEVICE bool has_work(int64_t part) const { return segments_.count > 0 && start(part) < end_; }

  // Calls visit(span) for each span of a part. `index` is the last segment whose position is not past its start.
  template <class Visit>
  SERRATE_HOST_DEVICE void walk(int64_t part, int64_t index, Visit&& visit) const {
    const int64_t from = start(part);
    for (int64_t first = clamped_offset(segments_, index); index < segments_.count; ++index) {
      const int64_t next = clamped_offset(segments_, index + 1);
      const int64_t distance = from - position(index, first);
      if (distance + share_ <= 0 || next < first) return;
      const Span span = span_at(part, index, first, next - first, distance);
      if (span.begin < span.end || (next == first && distance <= 0)) visit(span);
      first = next;
    }
  }

  // What a part holds of segment `index`, which may be nothing.
  SERRATE_HOST_DEVICE Span span(int64_t part, int64_t index) const {
    const int64_t first = clamped_offset(segments_, index);
    const int64_t length = greater(clamped_offset(segments_, index + 1) - first, int64_t{0});
    return span_at(part, index, first, length, start(part) - position(index, first));
  }

  // For a partial span with begin > 0, which `part` holds.
  SERRATE_HOST_DEVICE Split split(int64_t part, const Span& span) const {
    const int64_t at = position(span.index, span.segment.first);
    // The first part that reaches `row`. Grain and slack move a cut by less than two shares.
    const auto reaching = [&](int64_t row, int64_t least, int64_t most) {
      int64_t found = lesser(greater((at + row * partition_.row_cost - origin_) / share_ - 2, least), most);
      while (found < most && cut(start(found + 1) - at, span.segment.length) < row) ++found;
      return found;
    };
    const int64_t first = reaching(1, 0, part - 1);
    return {first, reaching(span.segment.used, part, partition_.parts - 1) - first + 1};
  }

 private:
  SERRATE_HOST_DEVICE int64_t position(int64_t index, int64_t first_row) const {
    return first_row * partition_.row_cost + index * partition_.segment_cost +
           (partition_.block_starts != nullptr ? partition_.block_starts[index] : 0);
  }

  // Good offsets keep every segment within the line. Bad ones must not make the first or last part take a slot that
  // does not exist.
  SERRATE_HOST_DEVICE Span span_at(int64_t part, int64_t index, int64_t first, int64_t length, int64_t distance) const {
    return {index,
            {first, length, lesser(length, segments_.max_length)},
            part == 0 ? 0 : cut(distance, length),
            part + 1 == partition_.parts ? length : cut(distance + share_, length)};
  }

  // The row at which a segment is cut by a boundary that lies `distance` past its position.
  SERRATE_HOST_DEVICE int64_t cut(int64_t distance, int64_t length) const {
    if (distance <= 0) return 0;
    if (partition_.row_cost == 0) return length;
    const int64_t cost = partition_.row_cost + (partition_.block_starts != nullptr ? length : 0);
    const int64_t row = cost == 1 ? distance : ceil_div(distance, cost);
    if (row >= length) return length;
    if (lesser(row, length - row) <= (share_ >> 4) * partition_.slack_sixteenths) return 2 * row < length ? 0 : length;
    return lesser((row + partition_.grain - 1) & -int64_t{partition_.grain}, length);
  }

  const Segments& segments_;
  const Partition& partition_;
  int64_t origin_;
  int64_t end_;
  int64_t share_;
};

}  // namespace serrate::cuda
