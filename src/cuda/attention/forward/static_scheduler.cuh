// The schedule of a small call, whose only kernel has no work list: each block works out its own items.
//
// Sequences are sorted by cost, as in the list, and their items are dealt to the blocks back and forth.
#pragma once

#include "cuda/attention/forward/work_writer.cuh"

namespace serrate::cuda {

// A sequence's rank, then its count of items. It lives in shared memory.
struct SequenceCost {
  static constexpr int kItemBits = 24;
  static constexpr uint32_t kFault = UINT32_MAX;
  uint32_t word;

  __device__ __forceinline__ uint32_t rank() const { return word >> kItemBits; }
  __device__ __forceinline__ uint32_t items() const { return word & ((1 << kItemBits) - 1); }
};

// One thread's part: that of sequence `index`, if there are so many. Thread 0 also ends the block's items.
class StaticScheduler {
 public:
  __device__ __forceinline__ StaticScheduler(const AttentionCall& call, SequenceCost* costs, int index)
      : call_(call), costs_(costs), index_(index) {}

  // The block must synchronise between this and deal().
  __device__ __forceinline__ void read() {
    if (index_ >= call_.sequences) return;
    fault_ = read_checked(call_, index_, sequence_);
    const uint32_t items = call_.tiling.items(sequence_.queries) * call_.tiling.packs;
    costs_[index_].word =
        fault_ ? SequenceCost::kFault : cost_rank(call_, sequence_) << SequenceCost::kItemBits | items;
  }

  // Calls post(round, item) for each of this block's items that belongs to the sequence.
  template <class Post>
  __device__ __forceinline__ void deal(Post&& post) {
    if (index_ >= call_.sequences) return;
    const SequenceCost own = costs_[index_];
    uint32_t begin = 0;
    uint32_t total = 0;
    int valid = call_.sequences;
#pragma unroll 4
    for (int other = 0; other < call_.sequences; ++other) {
      const SequenceCost cost = costs_[other];
      if (cost.word == SequenceCost::kFault) valid = lesser(valid, other);
      const uint32_t items = other < valid ? cost.items() : 0;
      total += items;
      if (cost.rank() + (other < index_ ? 0 : 1) <= own.rank()) begin += items;
    }
    const uint32_t end = index_ < valid ? begin + own.items() : begin;
    const WorkEntry entry{sequence_.first_query, sequence_.first_key, index_, sequence_.queries, sequence_.keys, end};
#pragma unroll 1
    for (uint32_t round = first_round_from(begin); number_in(round) < end; ++round) {
      post(round, decode_item(call_.problem, call_.tiling, entry, number_in(round)));
    }
    if (index_ == 0) post(first_round_from(total), WorkItem{});
    if (index_ == valid && blockIdx.x == 0) report_fault(call_.faults, fault_);
  }

 private:
  __device__ __forceinline__ static uint32_t number_in(uint32_t round) {
    return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  }

  __device__ __forceinline__ uint32_t first_round_from(uint32_t number) const {
    const uint32_t round = call_.static_blocks.divide(number);
    return number_in(round) < number ? round + 1 : round;
  }

  const AttentionCall& call_;
  SequenceCost* costs_;
  const int index_;
  Sequence sequence_;
  Fault fault_;
};

}  // namespace serrate::cuda
