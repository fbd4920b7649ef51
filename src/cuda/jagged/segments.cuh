// What every jagged kernel does with its offsets.
#pragma once

#include "cuda/jagged/partition.hpp"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

// One of the threads that share a chore. They are whole warps.
struct Worker {
  int64_t index;
  int64_t count;
};

// The first `threads` threads of every block.
__device__ __forceinline__ Worker grid_worker(int threads) {
  return {int64_t{blockIdx.x} * threads + threadIdx.x, int64_t{gridDim.x} * threads};
}

// Opens a kernel that reads `segments`. The offsets are on their way to L2 while the grid ahead is still ending.
__device__ __forceinline__ void begin_grid(const Segments& segments) {
  constexpr int kEntriesPerLine = 8;
  const int64_t entry = grid_worker(blockDim.x).index * kEntriesPerLine;
  if (entry <= segments.count) {
    prefetch_to_l2(static_cast<const char*>(segments.offsets.data) +
                   entry * segments.offsets.stride * (segments.offsets.is_wide ? 8 : 4));
  }
  wait_for_prior_grid();
  // A merge reads the offsets before it waits. PTX promises it only what precedes a fence here.
  if (blockIdx.x == 0) __threadfence();
  let_next_grid_start();
}

// Reports the first bad offset. A warp that meets one looks through all before it, so only the first is reported.
template <class SegmentsOrPairs>
__device__ void check_offsets(const SegmentsOrPairs& segments, const FaultSink& faults, Worker worker,
                              int64_t kind = kBadOffset) {
  const auto first_bad_lane = [&](int64_t base) {
    const int64_t index = base + lane_index();
    return __ffs(__ballot_sync(kAllLanes, index <= segments.count && segments.check_offset(index))) - 1;
  };
#pragma unroll 1
  for (int64_t base = worker.index - lane_index(); base <= segments.count; base += worker.count) {
    const int lane = first_bad_lane(base);
    if (lane < 0) continue;
#pragma unroll 1
    for (int64_t earlier = base - kWarpSize; earlier >= 0; earlier -= kWarpSize) {
      if (first_bad_lane(earlier) >= 0) return;
    }
    if (lane == lane_index()) report_fault(faults, segments.check_offset(base + lane, kind));
    return;
  }
}

// By a whole warp: the last index in [0, count) whose key is at most `target`, or 0. Two rounds of loads settle
// 16,384 entries. Keys that are out of order give some index in range.
template <class Key>
__device__ __forceinline__ int warp_search(int count, int64_t target, Key key) {
  constexpr int kProbes = 4;
  int first = 0;
#pragma unroll 1
  while (count > 1) {
    const int step = ceil_div(count, kProbes * kWarpSize);
    int64_t keys[kProbes];
#pragma unroll
    for (int i = 0; i < kProbes; ++i) keys[i] = key(first + lesser((i * kWarpSize + lane_index()) * step, count - 1));
    int below = 0;
#pragma unroll
    for (int i = 0; i < kProbes; ++i) {
      below += __popc(__ballot_sync(kAllLanes, (i * kWarpSize + lane_index()) * step < count && keys[i] <= target));
    }
    const int skipped = greater(below - 1, 0) * step;
    first += skipped;
    count = lesser(step, count - skipped);
  }
  return first;
}

// By one thread: the last index in [first, end) whose key is at most `target`, or `first`. Quick if it is near.
template <class Key>
__device__ __forceinline__ int64_t search_from(int64_t first, int64_t end, int64_t target, Key key) {
  int64_t step = 1;
  for (; first + step < end && key(first + step) <= target; step *= 2) first += step;
  while ((step /= 2) > 0) {
    if (first + step < end && key(first + step) <= target) first += step;
  }
  return first;
}

// By a whole warp: the segment in which a part starts.
__device__ __forceinline__ int first_segment(const Segments& segments, const Line& line, int64_t part) {
  return warp_search(static_cast<int>(segments.count), line.start(part),
                     [&](int index) { return line.position(index); });
}

// By a whole warp whose lanes hold rising rows: the segment of each row, or -1 if it is in none.
__device__ __forceinline__ int64_t segment_of_row(const Segments& segments, int64_t row, Segment& segment) {
  if (segments.count == 0) return -1;
  const auto offset = [&](int64_t index) { return clamped_offset(segments, index); };
  const int near = warp_search(static_cast<int>(segments.count), __shfl_sync(kAllLanes, row, 0), offset);
  const int64_t index = search_from(near, segments.count, row, offset);
  segment.first = offset(index);
  segment.length = offset(index + 1) - segment.first;
  return row >= segment.first && row < segment.first + segment.length ? index : -1;
}

__device__ inline void zero_span(char* data, int64_t bytes, Worker worker) {
  const int64_t head = lesser(static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % 16), bytes);
  const int64_t words = (bytes - head) / 16;
  if (worker.index < head) data[worker.index] = 0;
#pragma unroll 1
  for (int64_t word = worker.index; word < words; word += worker.count)
    reinterpret_cast<uint4*>(data + head)[word] = {};
  if (const int64_t byte = head + words * 16 + worker.index; byte < bytes) data[byte] = 0;
}

// Zeroes the rows of a jagged output that are in no segment.
__device__ inline void zero_outside(const Segments& segments, const Rows& out, int64_t width, int element_bytes,
                                    Worker worker) {
  const int64_t stride = out.row_stride * element_bytes;
  const int64_t bytes = width * element_bytes;
#pragma unroll 1
  for (int side = 0; side < 2; ++side) {
    const int64_t begin = side == 0 ? 0 : clamped_offset(segments, segments.count);
    const int64_t rows = (side == 0 ? clamped_offset(segments, 0) : segments.rows) - begin;
    char* const data = static_cast<char*>(out.data) + begin * stride;
    if (stride == bytes) {
      zero_span(data, rows * bytes, worker);
      continue;
    }
#pragma unroll 1
    for (int64_t row = worker.index / kWarpSize; row < rows; row += worker.count / kWarpSize) {
      zero_span(data + row * stride, bytes, {lane_index(), kWarpSize});
    }
  }
}

}  // namespace serrate::cuda
