// The four jagged products in one form: for each segment, out = A B, made a tile at a time.
//
// A unit of work is a part of the rows (see partition.hpp) and a member of that part's team. The members take
// different tiles of the same rows at about the same time, so what they share comes from L2.
#pragma once

#include "core/context.hpp"
#include "cuda/jagged/partition.hpp"

namespace serrate::cuda {

// A matrix for each segment.
struct Matrices {
  Rows rows;
  bool is_square = false;  // Square-jagged: only rows.data counts.
  bool sums_down = false;  // For an operand: the summed axis runs down the stored rows.
};

// The size of an axis that is as long as its segment.
inline constexpr int64_t kSegmentLength = -1;

struct Product {
  DType dtype = DType::kNone;
  Segments segments;
  int64_t m = 0;  // out is m x n, and k is summed.
  int64_t n = 0;
  int64_t k = 0;
  Matrices a, b, out;
  Rows bias;
  int64_t block_elements = 0;
  const int64_t* block_starts = nullptr;

  // Whether parts divide the summed axis, rather than the rows of `out`.
  SERRATE_HOST_DEVICE bool splits_sum() const { return m != kSegmentLength; }
  // Of a partial sum, which is m rows of float32 or float64.
  SERRATE_HOST_DEVICE int64_t partial_stride() const { return round_up<int64_t>(n, 4); }
  SERRATE_HOST_DEVICE int64_t partial_elements() const { return m * partial_stride(); }
};

// What a kernel tells the scheduler of itself.
struct TileShape {
  int rows = 0;
  int columns = 0;
  int blocks_per_processor = 1;
};

struct Schedule {
  Partition partition;
  int64_t members = 1;
  int64_t row_tiles = 1;  // Among the members. Neighbouring members differ in this first.
  int blocks = 1;
  bool keeps_sums_cached = false;  // Rows are read once and the results fit in L2, so the rows should leave it first.
  void* partials = nullptr;
  FaultSink faults;
};

inline constexpr int64_t kNoSlot = -1;

struct Tile {
  int64_t index = 0;  // The segment's.
  Segment segment;
  int64_t row = 0;  // Within the segment's output.
  int64_t column = 0;
  int rows = 0;  // To be written.
  int columns = 0;
  int live_rows = 0;  // To be computed; max_length makes the others zero.
  int live_columns = 0;
  int64_t sum_begin = 0;
  int64_t sum_end = 0;
  int64_t slot = kNoSlot;  // Where a partial sum goes.
};

// Calls emit(tile) for each tile that one member makes of a span.
template <int kRows, int kColumns, class Emit>
SERRATE_HOST_DEVICE void tiles_of_span(const Product& product, const Schedule& schedule, int64_t part, int64_t member,
                                       const Span& span, Emit&& emit) {
  const auto within = [](int64_t count, int most) {
    return static_cast<int>(greater<int64_t>(lesser<int64_t>(count, most), 0));
  };
  const Segment& segment = span.segment;
  Tile tile{span.index, segment};
  int64_t first_row = span.begin;
  int64_t end_row = span.end;
  int64_t used_rows = segment.used;
  int64_t depth = product.k == kSegmentLength ? segment.used : product.k;
  if (product.splits_sum()) {
    if (span.is_partial()) {
      tile.slot = partial_slot(part, span.begin == 0);
    } else if (!span.is_whole()) {
      return;
    }
    const int64_t column_tile = schedule.members == 1 ? 0 : member / schedule.row_tiles;
    first_row = (member - column_tile * schedule.row_tiles) * kRows;
    member = column_tile;
    end_row = lesser(first_row + kRows, product.m);
    used_rows = product.m;
    tile.sum_begin = span.begin;
    depth = span.used_end();
  }
  int64_t end_column = product.n;
  int64_t used_columns = product.n;
  int64_t column_step = product.n;
  if (product.n == kSegmentLength) {
    // The members take the column tiles round-robin. The start moves on with the segment, as many have one tile only.
    member = (member + span.index) % schedule.members;
    end_column = segment.length;
    used_columns = segment.used;
    column_step = schedule.members * kColumns;
  }
  if (product.block_starts != nullptr &&
      (segment.length > kMaxSequenceLength ||
       product.block_starts[span.index] + segment.length * segment.length > product.block_elements)) {
    return;
  }
  for (tile.row = first_row; tile.row < end_row; tile.row += kRows) {
    tile.rows = within(end_row - tile.row, kRows);
    tile.live_rows = within(used_rows - tile.row, tile.rows);
    for (tile.column = member * kColumns; tile.column < end_column; tile.column += column_step) {
      tile.columns = within(end_column - tile.column, kColumns);
      tile.live_columns = within(used_columns - tile.column, tile.columns);
      tile.sum_end = tile.live_rows > 0 && tile.live_columns > 0 ? depth : tile.sum_begin;
      emit(tile);
    }
  }
}

// `partial_bytes` is the room for partial sums.
inline Schedule schedule_product(const Product& product, TileShape shape, int processors, int64_t partial_bytes) {
  constexpr int kSummedRows = 16;             // One step of a tensor core.
  constexpr int64_t kCachedBytes = 12 << 20;  // What L2 keeps while rows stream through it.
  constexpr int64_t kMostSegmentCost = 1 << 20;
  constexpr int kPairwiseMembers = 4;
  constexpr int kSquareRowCost = 32;
  const Segments& segments = product.segments;
  const int64_t blocks = int64_t{processors} * shape.blocks_per_processor;
  Schedule schedule;
  Partition& partition = schedule.partition;
  schedule.row_tiles = product.splits_sum() ? ceil_div<int64_t>(product.m, shape.rows) : 1;
  const int64_t column_tiles =
      product.n == kSegmentLength ? kPairwiseMembers : ceil_div<int64_t>(product.n, shape.columns);
  schedule.members = schedule.row_tiles * column_tiles;
  int64_t teams = greater<int64_t>(blocks / schedule.members, 1);
  // A segment's dense matrix costs as much as so many rows, and its last tile is half empty. Unless the tensor cores
  // set the pace, starting and storing a tile costs as much again.
  const bool is_memory_bound = schedule.members <= 4;
  const auto cost_with = [&](int64_t side) {
    return lesser(side * product.n / (side + product.n), kMostSegmentCost) * (is_memory_bound ? 2 : 1) + kSummedRows;
  };
  if (product.block_starts != nullptr) {
    partition = {1, kSquareRowCost, shape.rows * shape.columns, product.block_starts, 1, shape.rows};
  } else if (product.splits_sum() && teams == 1 && segments.count > 1) {
    // One segment's tiles fill the device, so segments stay whole.
    partition.row_cost = 0;
    teams = segments.count;
  } else if (product.splits_sum()) {
    // Memory-bound blocks speed up when others end, so they gain more by staying whole than they lose in balance.
    const int slack = is_memory_bound ? 2 * lesser(shape.blocks_per_processor, 2) : 0;
    partition = {1, 1, cost_with(product.m), nullptr, 16 * kSummedRows, kSummedRows, slack};
    const int64_t slot_bytes = product.partial_elements() * greater(size_of(product.dtype), 4);
    schedule.keeps_sums_cached =
        schedule.members == 1 && segments.count * product.partial_elements() * size_of(product.dtype) <= kCachedBytes;
    teams = lesser(teams, partial_bytes / slot_bytes / 2 + 1);
  } else if (product.k * product.n * size_of(product.dtype) > kCachedBytes / teams) {
    // Teams that were far apart would each stream a large matrix of their own. So a part is one row of tiles, and the
    // blocks go through the segments together.
    partition = {1, 1, shape.rows, nullptr, shape.rows, shape.rows};
    teams = INT64_MAX;
  } else {
    partition = {1, 1, cost_with(product.k), nullptr, shape.rows / 2, kSummedRows};
  }
  partition.choose_parts(teams, segments, product.block_elements);
  schedule.blocks =
      static_cast<int>(schedule.members > blocks ? blocks : lesser(blocks, partition.parts * schedule.members));
  return schedule;
}

// The kernels. Each but the last checks the offsets and zeroes what is outside the segments.
inline constexpr TileShape kPortableShape{128, 64, 3};
void launch_portable_product(const Launch& launch, const Product& product, const Schedule& schedule);

// Depends on sizes only.
TileShape hopper_shape(const Product& product);
bool suits_hopper(const Product& product);
void launch_hopper_product(const Launch& launch, const Product& product, const Schedule& schedule);

// Adds up the partial sums of split segments.
void launch_product_merge(const Launch& launch, const Product& product, const Schedule& schedule);

}  // namespace serrate::cuda
