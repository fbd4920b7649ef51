#pragma once

#include "cuda/attention/common/call.hpp"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

// One warp's way through the work list. The kernel that wrote the list may still be running, so reads go to L2.
class WorkReader {
 public:
  // `cursor` is that of an earlier reader in this block.
  __device__ __forceinline__ explicit WorkReader(const AttentionCall& call, uint32_t cursor = 0)
      : call_(call), cursor_(cursor) {}

  // Claims the first item.
  __device__ __forceinline__ void start() {
    claim();
    items_ = __ldcg(&call_.list->items);
    entries_ = __ldcg(&call_.list->entries);
  }

  // Reserves the next item without waiting for the answer. A late claim balances the blocks best.
  __device__ __forceinline__ void claim() {
    // ptxas would follow an atomicAdd with a shuffle, which waits for it.
    if (lane_index() == 0) claimed_ = atomicInc(&call_.list->next_item, UINT32_MAX);
  }

  // One lane calls post(item) with the claimed item, which has no Q tiles if the work has run out.
  template <class Post>
  __device__ __forceinline__ void read(Post&& post) {
    // Claims only grow, so the search goes on from the last entry found.
    for (;; cursor_ += kWarpSize) {
      // These loads are under way while the claim is.
      const auto* halves = reinterpret_cast<const int4*>(&call_.entries[lesser(cursor_ + lane_index(), entries_ - 1)]);
      const longlong2 rows = entries_ > 0 ? __ldcg(reinterpret_cast<const longlong2*>(halves)) : longlong2{};
      const int4 counts = entries_ > 0 ? __ldcg(halves + 1) : int4{};
      const uint32_t number = __shfl_sync(kAllLanes, claimed_, 0);
      const WorkEntry entry{rows.x, rows.y, counts.x, counts.y, counts.z, static_cast<uint32_t>(counts.w)};
      const int found = __ffs(__ballot_sync(kAllLanes, number < entry.items_end || number >= items_)) - 1;
      if (found < 0) continue;
      if (lane_index() == found)
        post(number < items_ ? decode_item(call_.problem, call_.tiling, entry, number) : WorkItem{});
      __syncwarp();
      cursor_ += found;
      return;
    }
  }

  __device__ __forceinline__ uint32_t cursor() const { return cursor_; }

 private:
  const AttentionCall& call_;
  uint32_t cursor_;
  uint32_t items_ = 0;
  uint32_t entries_ = 0;
  uint32_t claimed_ = 0;
};

}  // namespace serrate::cuda
