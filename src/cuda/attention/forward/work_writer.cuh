// Writing the work list, which one block does.
#pragma once

#include <cub/block/block_scan.cuh>

#include "cuda/attention/common/call.hpp"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

inline constexpr int kScheduleThreads = 128;

// Reads the call's sequence `index`, with every check that it needs.
__device__ __forceinline__ Fault read_checked(const AttentionCall& call, int index, Sequence& sequence) {
  if (call.has_offsets_alone) {
    const AttentionSide& side = call.problem.query_side;
    const int64_t first = side.offsets[call.first_sequence + index],
                  end = side.offsets[call.first_sequence + index + 1];
    const auto length = static_cast<int32_t>(end - first);
    const HstuTerms& hstu = call.problem.hstu;
    if (first >= 0 && first <= end && end <= side.rows &&
        !(call.has_counts && hstu.check(call.first_sequence + index, length, length))) {
      sequence = {first, first, length, length, length};
      return {};
    }
  }
  if (const Fault fault = read_sequence(call.problem, call.first_sequence + index, sequence)) return fault;
  if (call.block_bounds == nullptr || call.block_bounds[index + 1] <= call.problem.block_bias_elements) return {};
  return {kBlocksTooFew, 0, call.first_sequence + index, call.block_bounds[index + 1]};
}

// Calls visit(index, whether it is at fault, sequence) for this thread's share of the first `count` sequences. Beside
// the short kernel's traffic a load takes microseconds, so plain offsets are loaded many at a time.
template <class Visit>
__device__ __forceinline__ void for_each_sequence(const AttentionCall& call, int count, Visit&& visit) {
  constexpr int kLoads = 8;
  const int thread = static_cast<int>(threadIdx.x);
  if (!call.has_offsets_alone || call.has_counts) {
#pragma unroll 1
    for (int index = thread; index < count; index += kScheduleThreads) {
      Sequence sequence;
      const bool is_at_fault = static_cast<bool>(read_checked(call, index, sequence));
      visit(index, is_at_fault, sequence);
    }
    return;
  }
  const AttentionSide& side = call.problem.query_side;
#pragma unroll 1
  for (int start = thread; start < count; start += kLoads * kScheduleThreads) {
    uint32_t low[kLoads][2], high[kLoads][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kLoads; ++i) {
      const uint32_t* words =
          side.offsets.words(call.first_sequence + lesser(start + i / 2 * kScheduleThreads + i % 2, count));
      low[i / 2][i % 2] = words[0];
      if (side.offsets.is_wide) high[i / 2][i % 2] = words[1];
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (start + i * kScheduleThreads >= count) break;
      const auto [first, end] = low[i];
      const auto length = static_cast<int32_t>(end - first);
      visit(start + i * kScheduleThreads, (high[i][0] | high[i][1]) != 0 || first > end || end > side.rows,
            Sequence{first, first, length, length, length});
    }
  }
}

// Ranks a sequence by the keys that one of its items reads, in steps of a quarter octave; 0 is the costliest.
__device__ __forceinline__ int cost_rank(const AttentionCall& call, const Sequence& sequence) {
  const float window = static_cast<float>(call.problem.window_left) + static_cast<float>(call.problem.window_right);
  const float keys = fminf(static_cast<float>(sequence.keys), window) + 1;
  return kScheduleThreads - 1 - ((__float_as_int(keys) - __float_as_int(1.0f)) >> 21);
}

// Where the empty sequences start that end those from `begin` to `stop`. That also brings their offsets into L1.
static __device__ __noinline__ int count_used(const AttentionCall& call, int begin, int stop) {
  __shared__ int used;
  const IndexArray offsets = call.problem.query_side.offsets;
  const int thread = static_cast<int>(threadIdx.x);
  __syncthreads();
  if (thread == 0) used = begin;
  __syncthreads();
  const auto scan = [&]<class Offset>(const Offset* first) {
    constexpr int kLoads = 192 / sizeof(Offset);
    first += call.first_sequence * offsets.stride;
    const Offset end = first[stop * offsets.stride];
    int own = 0;
#pragma unroll 1
    for (int start = begin + thread; start < stop; start += kLoads * kScheduleThreads) {
      Offset loaded[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int index = start + i * kScheduleThreads;
        loaded[i] = index < stop ? first[index * offsets.stride] : end;
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) own = loaded[i] != end ? start + i * kScheduleThreads + 1 : own;
    }
    own = __reduce_max_sync(kAllLanes, own);
    if (thread % 32 == 0) atomicMax(&used, own);
  };
  offsets.is_wide ? scan(static_cast<const int64_t*>(offsets.data)) : scan(static_cast<const int32_t*>(offsets.data));
  __syncthreads();
  return used;
}

// The same for all of them, by a search that takes the offsets to be in order.
__device__ __forceinline__ int guess_used(const AttentionCall& call) {
  const auto offset = [&](int index) { return call.problem.query_side.offsets[call.first_sequence + index]; };
  const int64_t last = offset(call.sequences);
  int begin = 0, end = call.sequences;
  while (begin < end) {
    const int step = ceil_div(end - begin, kScheduleThreads);
    const int own = begin + static_cast<int>(threadIdx.x) * step;
    const int before = __syncthreads_count(own < end && offset(own) != last);
    end = lesser(begin + before * step, end);
    begin = before == 0 ? end : begin + (before - 1) * step + 1;
  }
  return offset(end) == last ? end : call.sequences;
}

// Calls write(place, end) with the running sum of count(place), for each of `entries`, and returns the whole sum.
template <class Count, class Write>
__device__ __forceinline__ uint32_t number_items(uint32_t entries, Count&& count, Write&& write) {
  using Scan = cub::BlockScan<uint32_t, kScheduleThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  const uint32_t run = ceil_div<uint32_t>(entries, kScheduleThreads);
  const uint32_t first = threadIdx.x * run, end = lesser(first + run, entries);
  __syncthreads();
  uint32_t sum = 0, total = 0;
#pragma unroll 8
  for (uint32_t place = first; place < end; ++place) sum += count(place);
  Scan(scan).ExclusiveSum(sum, sum, total);
  for (uint32_t start = first; start < end; start += 4) {
    uint32_t counts[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) counts[i] = start + i < end ? count(start + i) : 0;
#pragma unroll
    for (uint32_t i = 0; i < 4; ++i) {
      if (start + i < end) write(start + i, sum += counts[i]);
    }
  }
  return total;
}

// Of the sequences from `begin` on.
static __device__ __noinline__ void report_first_fault(const AttentionCall& call, int begin) {
  if (threadIdx.x >= kWarpSize) return;
  Sequence sequence;
  for (int index = begin + lane_index(); index - lane_index() < call.sequences; index += kWarpSize) {
    const Fault fault = index < call.sequences ? read_checked(call, index, sequence) : Fault{};
    const uint32_t lanes = __ballot_sync(kAllLanes, static_cast<bool>(fault));
    if (lane_index() == __ffs(lanes) - 1) report_fault(call.faults, fault);
    if (lanes != 0) return;
  }
}

// The offsets from `begin` on should all be alike. The list need not wait for this.
__device__ __forceinline__ void check_spare_offsets(const AttentionCall& call, int begin) {
  if (begin != call.sequences && count_used(call, begin, call.sequences) != begin) report_first_fault(call, begin);
}

// Reports the first fault, and lists the long sequences before it by a counting sort. The order within a rank
// varies from run to run, which no result depends on. Returns where check_spare_offsets() must go on.
// It is inlined, as a call would read `call` by loads that wait in line with the short kernel's.
__device__ __forceinline__ int write_work_list(const AttentionCall& call) {
  using Scan = cub::BlockScan<uint32_t, kScheduleThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ uint32_t places[kScheduleThreads];
  __shared__ int first_fault;
  const int thread = static_cast<int>(threadIdx.x);
  int checked = call.sequences, used = call.sequences;
  if (call.has_offsets_alone && call.sequences > kScheduleThreads) {
    // The first sequence is always read, as that checks an offset which all the others repeat.
    if (call.has_spare_offsets) checked = greater(guess_used(call), 1);
    const bool has_common_counts = call.has_counts && !call.problem.hstu.has_own_counts();
    used = has_common_counts ? greater(count_used(call, 0, checked), 1) : checked;
  }
  int valid = used;
  // A second pass, over the sequences before the fault, happens only if there is one.
  for (bool counted = false; !counted;) {
    places[thread] = 0;
    if (thread == 0) first_fault = valid;
    __syncthreads();
    for_each_sequence(call, valid, [&](int index, bool is_at_fault, const Sequence& sequence) {
      if (is_at_fault) {
        atomicMin(&first_fault, index);
      } else if (call.tiling.is_long(sequence)) {
        atomicAdd(&places[cost_rank(call, sequence)], 1);
      }
    });
    __syncthreads();
    counted = first_fault == valid;
    valid = first_fault;
    __syncthreads();
  }
  if (valid < used) {
    report_first_fault(call, valid);
    checked = call.sequences;
  }
  if (call.list == nullptr) return checked;

  uint32_t entries = 0;
  Scan(scan).ExclusiveSum(places[thread], places[thread], entries);
  __syncthreads();
  const uint32_t packs = call.tiling.packs;
  for_each_sequence(call, entries > 0 ? valid : 0, [&](int index, bool is_at_fault, const Sequence& sequence) {
    if (is_at_fault || !call.tiling.is_long(sequence)) return;
    call.entries[atomicAdd(&places[cost_rank(call, sequence)], 1)] = {
        sequence.first_query, sequence.first_key, call.first_sequence + index,
        sequence.queries,     sequence.keys,      call.tiling.items(sequence.queries) * packs};
  });
  const uint32_t items = number_items(
      entries, [&](uint32_t place) { return call.entries[place].items_end; },
      [&](uint32_t place, uint32_t end) { call.entries[place].items_end = end; });
  if (thread == 0) *call.list = {0, items, entries};
  return checked;
}

}  // namespace serrate::cuda
