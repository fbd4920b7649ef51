// NVTX ranges, which name serrate's calls in Nsight. They do nothing while no profiler is attached.
#pragma once

#include "cuda/runtime/runtime.hpp"

namespace serrate::cuda {

void push_range(const char* name) noexcept;
void pop_range() noexcept;

class ProfilerRange {
 public:
  explicit ProfilerRange([[maybe_unused]] const char* name) {
    if constexpr (kBuilt) push_range(name);
  }
  ~ProfilerRange() {
    if constexpr (kBuilt) pop_range();
  }
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
};

}  // namespace serrate::cuda
