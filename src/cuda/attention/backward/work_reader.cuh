// Finding an item of the work list by its number. A whole warp calls each function.
#pragma once

#include "cuda/attention/backward/work.hpp"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda::backward {

// The first of `count` entries whose end_of(entry) lies past `number`. The last one's does.
template <class EndOf>
__device__ __forceinline__ uint32_t find_entry(uint32_t count, uint32_t number, EndOf&& end_of) {
  uint32_t first = 0;
  while (count > 1) {
    const uint32_t stride = ceil_div<uint32_t>(count, kWarpSize);
    const uint32_t end = end_of(first + lesser((lane_index() + 1) * stride, count) - 1);
    const uint32_t skipped = __popc(__ballot_sync(kAllLanes, end <= number)) * stride;
    first += skipped;
    count = lesser(count - skipped, stride);
  }
  return first;
}

// Reserves the next item. Only lane 0 gets its number, and nothing waits for that until it is used.
__device__ __forceinline__ uint32_t claim(uint32_t* next) {
  return lane_index() == 0 ? atomicInc(next, UINT32_MAX) : 0;
}
__device__ __forceinline__ uint32_t claim_item(const BackwardCall& call) {
  return claim(&call.listing.list->next_item);
}

// A tile of one head's queries.
struct QueryItem {
  WorkEntry entry;
  int32_t head;
  int32_t first;
  int32_t end;
};

// The list counts these as its items. Neighbours are of neighbouring heads.
__device__ __forceinline__ QueryItem query_item(const BackwardCall& call, uint32_t list_entries, uint32_t number) {
  const WorkEntry* entries = call.listing.entries;
  const WorkEntry entry =
      entries[find_entry(list_entries, number, [&](uint32_t place) { return entries[place].items_end; })];
  const uint32_t heads = call.problem.forward.heads;
  const uint32_t index = entry.items_end - 1 - number;
  const int first = static_cast<int>(index / heads) * call.schedule.tile.queries;
  return {entry, static_cast<int>(index % heads), first, lesser(first + call.schedule.tile.queries, entry.queries)};
}

class KeyItems {
 public:
  __device__ __forceinline__ explicit KeyItems(const BackwardCall& call)
      : call_(call),
        entries_(call.listing.list->entries),
        count_(entries_ == 0 ? 0 : call.key_items_end[entries_ - 1]) {}

  __device__ __forceinline__ uint32_t count() const { return count_; }

  __device__ __forceinline__ KeyItem operator[](uint32_t number) const {
    const uint32_t* ends = call_.key_items_end;
    const uint32_t place = find_entry(entries_, number, [&](uint32_t entry) { return ends[entry]; });
    const uint32_t first = place == 0 ? 0 : ends[place - 1];
    return decode_key_item(call_.problem.forward, call_.schedule, call_.listing.entries[place], number - first,
                           count_ - ends[place]);
  }

 private:
  const BackwardCall& call_;
  uint32_t entries_;
  uint32_t count_;
};

}  // namespace serrate::cuda::backward
