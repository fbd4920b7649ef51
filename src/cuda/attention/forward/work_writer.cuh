// Writing the work list, which one block does.
#pragma once

#include <cub/block/block_scan.cuh>

#include "cuda/attention/common/call.hpp"
#include "cuda/ptx/fault.cuh"

namespace serrate::cuda {

inline constexpr int kScheduleThreads = 128;

// Reads the call's sequence `index`, with every check that it needs.
__device__ __forceinline__ Fault read_checked(const AttentionCall& call, int index, Sequence& sequence) {
  if (call.has_offsets_alone) {
    const AttentionSide& side = call.problem.query_side;
    const int64_t first = side.offsets[call.first_sequence + index],
                  end = side.offsets[call.first_sequence + index + 1];
    const auto length = static_cast<int32_t>(end - first);
    if (first >= 0 && first <= end && end <= side.rows) {
      sequence = {first, first, length, length, length};
      return {};
    }
  }
  if (const Fault fault = read_sequence(call.problem, call.first_sequence + index, sequence)) return fault;
  if (call.block_bounds == nullptr || call.block_bounds[index + 1] <= call.problem.block_bias_elements) return {};
  return {kBlocksTooFew, 0, call.first_sequence + index, call.block_bounds[index + 1]};
}

// Ranks a sequence by the keys that one of its items reads, in steps of a quarter octave; 0 is the costliest.
__device__ __forceinline__ int cost_rank(const AttentionCall& call, const Sequence& sequence) {
  const float window = static_cast<float>(call.problem.window_left) + static_cast<float>(call.problem.window_right);
  const float keys = fminf(static_cast<float>(sequence.keys), window) + 1;
  return kScheduleThreads - 1 - ((__float_as_int(keys) - __float_as_int(1.0f)) >> 21);
}

// Reports the first fault, and lists the long sequences before it by a counting sort. The order within a rank
// varies from run to run, which no result depends on.
static __device__ __noinline__ void write_work_list(const AttentionCall& call) {
  using Scan = cub::BlockScan<uint32_t, kScheduleThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ uint32_t places[kScheduleThreads];
  __shared__ int first_fault;
  const int thread = static_cast<int>(threadIdx.x);
  int valid = call.sequences;
  Sequence sequence;
  // A second pass, over the sequences before the fault, happens only if there is one.
  for (bool counted = false; !counted;) {
    places[thread] = 0;
    if (thread == 0) first_fault = valid;
    __syncthreads();
    for (int index = thread; index < valid; index += kScheduleThreads) {
      if (read_checked(call, index, sequence)) {
        atomicMin(&first_fault, index);
      } else if (call.tiling.is_long(sequence)) {
        atomicAdd(&places[cost_rank(call, sequence)], 1);
      }
    }
    __syncthreads();
    counted = first_fault == valid;
    valid = first_fault;
    __syncthreads();
  }
  if (thread == 0 && valid < call.sequences) report_fault(call.faults, read_checked(call, valid, sequence));
  if (call.list == nullptr) return;

  uint32_t entries = 0;
  Scan(scan).ExclusiveSum(places[thread], places[thread], entries);
  __syncthreads();
  const uint32_t packs = call.tiling.packs;
  for (int index = thread; index < valid && entries > 0; index += kScheduleThreads) {
    if (read_checked(call, index, sequence) || !call.tiling.is_long(sequence)) continue;
    call.entries[atomicAdd(&places[cost_rank(call, sequence)], 1)] = {
        sequence.first_query, sequence.first_key, call.first_sequence + index,
        sequence.queries,     sequence.keys,      call.tiling.items(sequence.queries) * packs};
  }
  uint32_t items = 0;
  for (uint32_t place = thread; place - thread < entries; place += kScheduleThreads) {
    __syncthreads();
    uint32_t end = place < entries ? call.entries[place].items_end : 0;
    uint32_t added = 0;
    Scan(scan).InclusiveSum(end, end, added);
    if (place < entries) call.entries[place].items_end = items + end;
    items += added;
  }
  if (thread == 0) *call.list = {0, items, entries};
}

}  // namespace serrate::cuda
