#pragma once

#include <cstdint>

#include "core/host_device.hpp"

namespace serrate {

// Lays out a workspace. One routine runs over a counting arena to answer the size query, and over the caller's
// memory to carve it, so the two cannot disagree.
class Arena {
 public:
  static constexpr int64_t kAlignment = 256;

  // Counts only; take() returns null.
  Arena() = default;
  Arena(void* workspace, int64_t bytes) : workspace_(static_cast<char*>(workspace)), capacity_(bytes) {}

  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(count, sizeof(T)));
  }

  // The size to ask of a caller, which allows for any alignment of its memory.
  int64_t bytes_needed() const { return used_ == 0 ? 0 : used_ + kAlignment; }

  // Throws unless all that was taken fits. Call it after carving and before the first use.
  void require_fit() const;

  const void* workspace() const { return workspace_; }

 private:
  void* take_bytes(int64_t count, int64_t element_bytes);

  char* workspace_ = nullptr;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
};

}  // namespace serrate
