// Makes the host's allocations fail, by replacing operator new and posix_memalign for the whole program.
#pragma once

#include <functional>

#include "support/verdict.hpp"

namespace robustness {

// ThreadSanitizer's own operator new cannot be replaced.
extern const bool kCanRefuseAllocations;

struct Shortage {
  int64_t first = 0;    // The number of this thread's first allocation that fails, from 0.
  bool lasts = false;   // Whether every later one fails too.
  int64_t counted = 0;  // Set to the allocations that were asked for.

  harness::Outcome during(const std::function<serrate_error*()>& calls);
  bool has_struck() const { return counted > first; }
};

// What malloc has handed out and not got back, and 0 under a sanitizer, which has a leak check of its own.
int64_t heap_bytes();
// The blocks that this thread got from operator new, less those that it deleted.
int64_t blocks_in_use();

}  // namespace robustness
