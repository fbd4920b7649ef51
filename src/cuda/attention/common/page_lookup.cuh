#pragma once

#include "core/problems/kv_cache.hpp"

namespace serrate::cuda {

// PageTable::place() in two halves. Nothing uses the loaded entry before place(), so a loader that looks a block ahead
// never waits for the table.
class PageLookup {
 public:
  __device__ __forceinline__ static const uint32_t* address(const PageTable& table, int sequence, uint32_t column) {
    const int64_t index = sequence * table.batch_stride + column * table.column_stride;
    return static_cast<const uint32_t*>(table.data) + (table.is_wide ? 2 * index : index);
  }

  // A key from `end` on has no place.
  __device__ __forceinline__ void start(const PageTable& table, int sequence, int key, int end) {
    low_ = sequence;
    high_ = key < end ? 0 : 1;
    row_ = key;
    if (!table || key >= end) return;
    const uint32_t column = static_cast<uint32_t>(key) / static_cast<uint32_t>(table.page_size);
    row_ -= static_cast<int>(column) * table.page_size;
    const uint32_t* words = address(table, sequence, column);
    low_ = __ldg(words);
    if (table.is_wide) high_ = __ldg(words + 1);
  }

  __device__ __forceinline__ CachePlace place(const PageTable& table) const {
    const bool exists = high_ == 0 && (!table || low_ < static_cast<uint32_t>(table.pages));
    return {exists ? static_cast<int32_t>(low_) : -1, row_};
  }

 private:
  uint32_t low_, high_;
  int row_;
};

}  // namespace serrate::cuda
