// One scan serves every running sum. A source says what is summed and where the sums go:
//   read(list, index, value)   gives the value, or returns its fault
//   limit()                    the largest sum allowed, and too_large(list, index, sum) the fault of passing it
//   write(list, index, sum)    takes the sum before `index`, for index in [0, count]
// Sums saturate, and a bad value saturates them at once. So the one element that takes a good sum to a bad one is the
// first fault.
#include <cub/block/block_scan.cuh>

#include "cuda/jagged/jagged.hpp"
#include "cuda/jagged/segments.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kItems = 8;
constexpr int64_t kTileItems = kThreads * kItems;
constexpr int64_t kLeastRange = 2 * kTileItems;
constexpr int64_t kMostRanges = 256;
constexpr int kBlocksPerProcessor = 4;
constexpr uint64_t kSaturated = UINT64_MAX;
static_assert(kMostRanges <= kThreads);

struct SaturatingSum {
  __device__ uint64_t operator()(uint64_t a, uint64_t b) const { return a + b < a ? kSaturated : a + b; }
};

struct Ranges {
  int64_t lists;
  int64_t count;
  int64_t per_list;
  int64_t items;
  uint64_t* sums;
};

// The first of two launches only sums each range.
template <class Source>
__global__ void __launch_bounds__(kThreads)
    scan_kernel(const Source source, const Ranges ranges, const bool sums_only, const FaultSink faults) {
  using Scan = cub::BlockScan<uint64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  const SaturatingSum add;
  const auto scan = [&](uint64_t value, uint64_t& total) {
    Scan(storage).ExclusiveScan(value, value, uint64_t{0}, add, total);
    __syncthreads();
    return value;
  };
  wait_for_prior_grid();
  let_next_grid_start();
  const auto limit = static_cast<uint64_t>(source.limit());
  for (int64_t unit = blockIdx.x; unit < ranges.lists * ranges.per_list; unit += gridDim.x) {
    const int64_t list = unit / ranges.per_list;
    const int64_t range = unit % ranges.per_list;
    uint64_t carried = 0;
    if (!sums_only && range > 0) scan(threadIdx.x < range ? ranges.sums[unit - range + threadIdx.x] : 0, carried);
    if (!sums_only && range == 0 && threadIdx.x == 0) source.write(list, 0, 0);
    const int64_t end = lesser((range + 1) * ranges.items, ranges.count);
    for (int64_t tile = range * ranges.items; tile < end; tile += kTileItems) {
      const int64_t first = tile + threadIdx.x * kItems;
      uint64_t values[kItems];
      uint64_t own = 0;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        int64_t value = 0;
        values[i] = first + i < end && source.read(list, first + i, value) ? kSaturated : value;
        own = add(own, values[i]);
      }
      uint64_t total;
      uint64_t sum = add(carried, scan(own, total));
      carried = add(carried, total);
      if (sums_only) continue;
      int64_t bad = -1;
      uint64_t bad_sum = 0;
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const bool was_good = sum <= limit;
        sum = add(sum, values[i]);
        if (was_good && sum > limit) {
          bad = first + i;
          bad_sum = sum;
        }
        if (first + i < end) source.write(list, first + i + 1, static_cast<int64_t>(lesser(sum, limit)));
      }
      if (bad >= 0) {
        int64_t value;
        const Fault fault = source.read(list, bad, value);
        report_fault(faults, fault ? fault : source.too_large(list, bad, static_cast<int64_t>(bad_sum)));
      }
    }
    if (sums_only && threadIdx.x == 0) ranges.sums[unit] = carried;
  }
}

Grid grid_for(const Launch& launch, int64_t blocks) {
  const int64_t most = int64_t{kBlocksPerProcessor} * launch.context.processors();
  return {dim3(greater(lesser(blocks, most), int64_t{1})), kThreads};
}

template <class Source>
void scan(const Launch& launch, const Source& source, int64_t lists, int64_t count, const ScanPlan& plan) {
  if (lists == 0) return;
  const int64_t per_list = greater(lesser(ceil_div(count, kLeastRange), kMostRanges / lists), int64_t{1});
  const Ranges ranges{lists, count, per_list, ceil_div(count, per_list), plan.range_sums};
  const Grid grid = grid_for(launch, lists * per_list);
  if (per_list > 1) launch_kernel<scan_kernel<Source>>(launch, grid, source, ranges, true, launch.faults);
  launch_kernel<scan_kernel<Source>>(launch, grid, source, ranges, false, launch.faults);
}

struct Lengths {
  OffsetsProblem problem;

  __device__ Fault read(int64_t list, int64_t index, int64_t& value) const {
    value = problem.length(list, index);
    return value < 0 ? Fault{kBadLength, 0, list * problem.count + index, value} : Fault{};
  }
  __device__ int64_t limit() const { return problem.offsets.largest(); }
  __device__ Fault too_large(int64_t list, int64_t index, int64_t) const {
    return {kTotalTooLarge, 0, list * (problem.count + 1) + index + 1, 0};
  }
  __device__ void write(int64_t list, int64_t index, int64_t sum) const {
    problem.offsets.set(index, sum, list * problem.offsets_list_stride);
  }
};

struct MaskWords {
  MaskRanks ranks;
  OffsetsOutput offsets;

  __device__ Fault read(int64_t, int64_t index, int64_t& value) const {
    value = __popcll(ranks.bits[index]);
    return {};
  }
  __device__ int64_t limit() const { return offsets.data != nullptr ? offsets.largest() : INT64_MAX; }
  __device__ Fault too_large(int64_t, int64_t index, int64_t) const {
    return {kTotalTooLarge, 0, index / ranks.segment_words + 1, 0};
  }
  __device__ void write(int64_t, int64_t index, int64_t sum) const {
    ranks.before[index] = sum;
    if (offsets.data != nullptr && index % ranks.segment_words == 0) offsets.set(index / ranks.segment_words, sum);
  }
};

struct SelectedLengths {
  SelectProblem problem;

  __device__ Fault read(int64_t, int64_t entry, int64_t& value) const {
    int64_t index;
    Segment taken;
    const Fault fault = read_entry(problem.selection, entry, index, taken);
    value = taken.used;
    return fault;
  }
  __device__ int64_t limit() const {
    return lesser(problem.has_out ? problem.capacity : INT64_MAX, problem.out_offsets.largest());
  }
  __device__ Fault too_large(int64_t, int64_t entry, int64_t sum) const {
    return problem.has_out && sum > problem.capacity ? Fault{kCapacityTooSmall, 0, entry, sum}
                                                     : Fault{kTotalTooLarge, 0, entry + 1, 0};
  }
  __device__ void write(int64_t, int64_t entry, int64_t sum) const { problem.out_offsets.set(entry, sum); }
};

struct BlockSizes {
  Segments segments;
  Blocks blocks;
  int64_t* starts;

  __device__ Fault read(int64_t, int64_t index, int64_t& value) const {
    const int64_t length = greater(clamped_offset(segments, index + 1) - clamped_offset(segments, index), int64_t{0});
    if (length > kMaxSequenceLength) return {kSequenceTooLong, 0, index, length};
    value = length * length;
    return {};
  }
  __device__ int64_t limit() const { return blocks.elements; }
  __device__ Fault too_large(int64_t, int64_t index, int64_t sum) const { return {kBlocksTooFew, 0, index, sum}; }
  __device__ void write(int64_t, int64_t index, int64_t sum) const { starts[index] = sum; }
};

// A warp makes a word.
__global__ void __launch_bounds__(kThreads) mask_bits_kernel(const Mask mask, const MaskRanks ranks, int64_t words) {
  wait_for_prior_grid();
  let_next_grid_start();
  const Worker worker = grid_worker(kThreads);
  for (int64_t word = worker.index / kWarpSize; word < words; word += worker.count / kWarpSize) {
    const int64_t segment = word / ranks.segment_words;
    const int64_t low = word % ranks.segment_words * MaskRanks::kWordBits + lane_index();
    const int64_t high = low + kWarpSize;
    const bool keeps_low = low < mask.positions && mask.keeps(segment, low);
    const bool keeps_high = high < mask.positions && mask.keeps(segment, high);
    const uint64_t bits = __ballot_sync(kAllLanes, keeps_low) | uint64_t{__ballot_sync(kAllLanes, keeps_high)} << 32;
    if (lane_index() == 0) ranks.bits[word] = bits;
  }
}

__global__ void __launch_bounds__(kThreads)
    check_offsets_kernel(const Segments segments, const int64_t kind, const FaultSink faults) {
  begin_grid(segments);
  check_offsets(segments, faults, grid_worker(kThreads), kind);
}

__global__ void __launch_bounds__(kThreads)
    join_offsets_kernel(const SegmentPairs pairs, const OffsetsOutput joined, const FaultSink faults) {
  wait_for_prior_grid();
  let_next_grid_start();
  const Worker worker = grid_worker(kThreads);
  check_offsets(pairs, faults, worker);
  if (joined.data == nullptr) return;
  for (int64_t index = worker.index; index <= pairs.count; index += worker.count) {
    const int64_t sum = clamped_offset(pairs.x, index) + clamped_offset(pairs.y, index);
    joined.set(index, lesser(sum, lesser(pairs.joined_rows, pairs.largest)));
  }
}

}  // namespace

ScanPlan plan_scan(Arena& arena) { return {arena.take<uint64_t>(kMostRanges)}; }

MaskRanks plan_mask_ranks(const Mask& mask, int64_t segments, Arena& arena) {
  const int64_t segment_words = greater(ceil_div<int64_t>(mask.positions, MaskRanks::kWordBits), int64_t{1});
  const int64_t words = segments * segment_words;
  return {plan_scan(arena), segment_words, arena.take<uint64_t>(words), arena.take<int64_t>(words + 1)};
}

void rank_mask(const Launch& launch, const Mask& mask, int64_t segments, const MaskRanks& ranks,
               const OffsetsOutput& offsets) {
  const int64_t words = segments * ranks.segment_words;
  launch_kernel<mask_bits_kernel>(launch, grid_for(launch, ceil_div<int64_t>(words, kThreads / kWarpSize)), mask, ranks,
                                  words);
  scan(launch, MaskWords{ranks, offsets}, 1, words, ranks.scan);
}

MaskRanks plan_jagged(const Context&, const OffsetsProblem& problem, Arena& arena) {
  return problem.mask ? plan_mask_ranks(problem.mask, problem.count, arena) : MaskRanks{plan_scan(arena)};
}

void jagged(const Launch& launch, const OffsetsProblem& problem, const MaskRanks& plan) {
  if (problem.mask) return rank_mask(launch, problem.mask, problem.count, plan, problem.offsets);
  scan(launch, Lengths{problem}, problem.lists, problem.count, plan.scan);
}

void scan_selection(const Launch& launch, const SelectProblem& problem, const ScanPlan& plan) {
  launch_offsets_check(launch, problem.selection.segments);
  scan(launch, SelectedLengths{problem}, 1, problem.selection.count, plan);
}

void scan_block_starts(const Launch& launch, const Segments& segments, const Blocks& blocks, int64_t* starts,
                       const ScanPlan& plan) {
  launch_offsets_check(launch, segments);
  scan(launch, BlockSizes{segments, blocks, starts}, 1, segments.count, plan);
}

void join_offsets(const Launch& launch, const JoinProblem& problem) {
  launch_kernel<join_offsets_kernel>(launch, grid_for(launch, problem.pairs.count / kThreads + 1), problem.pairs,
                                     problem.joined_offsets, launch.faults);
}

void launch_offsets_check(const Launch& launch, const Segments& segments, int64_t kind) {
  launch_kernel<check_offsets_kernel>(launch, grid_for(launch, segments.count / kThreads + 1), segments, kind,
                                      launch.faults);
}

}  // namespace serrate::cuda
