// Balances jagged work by rows: each segment is cut into parts, counted from its own first row.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/problems/jagged.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {

struct Part {
  int64_t index = 0;  // The segment's.
  Segment segment;
  int64_t position = 0;  // Of the part's first row, within the segment.
  int64_t rows = 0;
  bool is_whole = true;  // Whether the segment has no other part.
  int64_t strip = 0;
  int thread = 0;

  bool leads_others() const { return position == 0 && !is_whole; }
};

// A list of parts in the workspace. Every segment has at least one, even if that is empty.
class Parts {
 public:
  Parts() = default;
  Parts(int64_t segments, int64_t rows_each, Arena& arena)
      : rows_each_(rows_each), first_parts_(arena.take<int64_t>(segments)) {}

  // Parts worth a thread's while, for work that moves `row_bytes` for each row.
  static Parts for_streaming(int64_t segments, int64_t row_bytes, Arena& arena) {
    constexpr int64_t kPartBytes = 1 << 18;
    return {segments, ceil_div(kPartBytes, std::max<int64_t>(row_bytes, 1)), arena};
  }

  // Parts so few that their slots, of `slot_bytes` each, stay small. They depend on shapes alone, so the order of a
  // sum does not change with the threads.
  static Parts for_summing(const Segments& segments, int64_t slot_bytes, Arena& arena) {
    constexpr int64_t kLeastRows = 2048;
    constexpr int64_t kAllSlotsBytes = 16 << 20;
    const int64_t windows = std::clamp<int64_t>(kAllSlotsBytes / std::max<int64_t>(2 * slot_bytes, 1), 1, 1024);
    return {segments.count, std::max(ceil_div(segments.rows, windows), kLeastRows), arena};
  }

  // Each part of a segment that has several owns a slot. At most two such parts start in any window of rows_each_
  // rows: one that is its segment's first, and one that is not.
  int64_t slots(const Segments& segments) const {
    return segments.rows > rows_each_ ? 2 * ceil_div(segments.rows, rows_each_) : 0;
  }
  int64_t slot(const Segment& segment, int64_t position) const {
    return (segment.first + position) / rows_each_ * 2 + (position == 0 ? 1 : 0);
  }
  int64_t rows_each() const { return rows_each_; }

  // Cuts the first extent(segment) rows of each segment, and calls body(part) for each part and strip in parallel.
  // A strip is whatever share of the columns the caller likes. Returns whether any segment had several parts.
  template <class Extent, class Body>
  bool run(const Context& context, const Segments& segments, const Extent& extent, int64_t strips,
           const Body& body) const {
    if (strips == 0) return false;
    int64_t count = 0;
    for (int64_t index = 0; index < segments.count; ++index) {
      first_parts_[index] = count;
      const int64_t rows = extent(segments[index]);
      count += rows > rows_each_ ? ceil_div(rows, rows_each_) : 1;
    }
    parallel_for(context, count * strips, [&](int64_t item, int thread) {
      const int64_t part = item / strips;
      const int64_t index = std::upper_bound(first_parts_, first_parts_ + segments.count, part) - first_parts_ - 1;
      const Segment segment = segments[index];
      const int64_t position = (part - first_parts_[index]) * rows_each_;
      const int64_t rows = extent(segment);
      body(Part{index, segment, position, std::min(rows - position, rows_each_), rows <= rows_each_, item % strips,
                thread});
    });
    return count > segments.count;
  }

 private:
  int64_t rows_each_ = 1;
  int64_t* first_parts_ = nullptr;
};

// The two usual extents.
inline constexpr auto kUsedRows = [](const Segment& segment) { return segment.used; };
inline constexpr auto kAllRows = [](const Segment& segment) { return segment.length; };

}  // namespace serrate::cpu
