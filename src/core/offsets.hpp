// The one reader of offsets and lengths, for host and device.
#pragma once

#include <cstdint>

#include "core/fault.hpp"

namespace serrate {

inline constexpr int64_t kBadOffset = tag("offset");

// A vector of int32 or int64.
struct IndexArray {
  const void* data = nullptr;
  int64_t stride = 0;
  bool is_wide = false;

  SERRATE_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  SERRATE_HOST_DEVICE int64_t operator[](int64_t index) const {
    return is_wide ? static_cast<const int64_t*>(data)[index * stride]
                   : static_cast<const int32_t*>(data)[index * stride];
  }
  // An element's low word, and then its high one if it has any.
  SERRATE_HOST_DEVICE const uint32_t* words(int64_t index) const {
    return static_cast<const uint32_t*>(data) + index * (is_wide ? 2 * stride : stride);
  }
};

// Checks segment `index`, which runs from `begin` to `end`, against `rows`. A segment that passes is safe to read,
// but may still overlap another: stop at the first one that fails.
SERRATE_HOST_DEVICE Fault check_segment(int64_t index, int64_t begin, int64_t end, int64_t rows,
                                        int64_t kind = kBadOffset) {
  if (begin < 0 || begin > rows) return {kind, 0, index, begin};
  if (end < begin || end > rows) return {kind, 0, index + 1, end};
  return {};
}

}  // namespace serrate
