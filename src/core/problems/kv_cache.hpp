// How a KV cache is addressed and scaled, for those who read it and those who write it.
#pragma once

#include <cstdint>

#include "core/fault.hpp"

namespace serrate {

inline constexpr int64_t kBadPage = tag("page");

// A key's place along the cache's first two axes.
struct CachePlace {
  int32_t entry = 0;  // -1 if the page table holds no page there.
  int32_t row = 0;
};

struct PageTable {
  const void* data = nullptr;
  int64_t batch_stride = 0;
  int64_t column_stride = 0;
  int32_t page_size = 0;  // 0 if the cache is not paged.
  int32_t pages = 0;
  bool is_wide = false;

  SERRATE_HOST_DEVICE explicit operator bool() const { return page_size > 0; }

  SERRATE_HOST_DEVICE int64_t at(int64_t sequence, int32_t column) const {
    const int64_t index = sequence * batch_stride + column * column_stride;
    return is_wide ? static_cast<const int64_t*>(data)[index] : static_cast<const int32_t*>(data)[index];
  }
  SERRATE_HOST_DEVICE bool is_page(int64_t page) const { return page >= 0 && page < pages; }

  SERRATE_HOST_DEVICE CachePlace place(int64_t sequence, int32_t key) const {
    if (!*this) return {static_cast<int32_t>(sequence), key};
    const auto column = static_cast<int32_t>(static_cast<uint32_t>(key) / static_cast<uint32_t>(page_size));
    const int64_t page = at(sequence, column);
    return {is_page(page) ? static_cast<int32_t>(page) : -1, key - column * page_size};
  }

  // Checks the pages of keys [begin, end). Threads share the work by taking every `step`th, from the `first`.
  SERRATE_HOST_DEVICE Fault check(int64_t sequence, int32_t begin, int32_t end, int first = 0, int step = 1) const {
    if (!*this || begin >= end) return {};
    const int32_t last = (end - 1) / page_size;
    for (int32_t column = begin / page_size + first; column <= last; column += step) {
      if (const int64_t page = at(sequence, column); !is_page(page)) return {kBadPage, 0, sequence, page};
    }
    return {};
  }
};

// What the stored values of each head must be multiplied by.
struct HeadScales {
  const float* data = nullptr;
  int64_t stride = 0;

  SERRATE_HOST_DEVICE float operator[](int32_t head) const { return data == nullptr ? 1 : data[head * stride]; }
};

struct CacheFormat {
  PageTable pages;
  HeadScales q_scales, k_scales, v_scales;
  bool is_float8 = false;
  bool has_float8_queries = false;  // Then the keys and values are FP8 too.

  // Whether keys and values are anything but evenly spaced rows of the queries' type.
  SERRATE_HOST_DEVICE explicit operator bool() const { return pages || is_float8; }
  // From a dot product of stored values to the true one.
  SERRATE_HOST_DEVICE float dot_scale(int32_t head, int32_t kv_head) const {
    return q_scales[head] * k_scales[kv_head];
  }
};

}  // namespace serrate
