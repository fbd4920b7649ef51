// Running sums over segments. Each takes one launch, or two when there are many segments.
#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/jagged.hpp"

namespace serrate::cuda {

struct ScanPlan {
  uint64_t* range_sums = nullptr;
};

ScanPlan plan_scan(Arena& arena);

// A mask as bits, with the count of kept positions before each word. Every segment has at least one word.
struct MaskRanks {
  static constexpr int kWordBits = 64;

  ScanPlan scan;
  int64_t segment_words = 0;
  uint64_t* bits = nullptr;
  int64_t* before = nullptr;  // One more than the words, and counted from the batch's start.
};

MaskRanks plan_mask_ranks(const Mask& mask, int64_t segments, Arena& arena);

// Fills `ranks`, and `offsets` too if they have data.
void rank_mask(const Launch& launch, const Mask& mask, int64_t segments, const MaskRanks& ranks,
               const OffsetsOutput& offsets = {});

// Checks the offsets and the entries, and writes out_offsets.
void scan_selection(const Launch& launch, const SelectProblem& problem, const ScanPlan& plan);

// Checks the offsets and that the blocks fit. Writes count + 1 starts, none past the blocks' end.
void scan_block_starts(const Launch& launch, const Segments& segments, const Blocks& blocks, int64_t* starts,
                       const ScanPlan& plan);

// Checks both sides' offsets. For a concatenation it writes their sums, none past the joined rows.
void join_offsets(const Launch& launch, const JoinProblem& problem);

// For a call whose other kernels do not check the offsets.
void launch_offsets_check(const Launch& launch, const Segments& segments, int64_t kind = kBadOffset);

// Selection::read() for offsets that may be bad, which give an entry of no rows.
SERRATE_HOST_DEVICE Fault read_entry(const Selection& selection, int64_t entry, int64_t& index, Segment& taken) {
  const Fault fault = selection.read(entry, index, taken);
  const int64_t rows = selection.segments.rows;
  if (fault || taken.first < 0 || taken.length < 0 || taken.length > rows - taken.first) taken = {};
  return fault;
}

}  // namespace serrate::cuda
