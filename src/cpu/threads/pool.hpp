// The one thread pool of the process.
#pragma once

#include <cstdint>

namespace serrate::cpu {

struct Loop {
  int64_t items;
  const void* body;
  void (*run)(const void* body, int64_t first, int64_t end, int thread);

  void run_alone() const { run(body, 0, items, 0); }
};

// Runs every item: on the calling thread, whose number is 0, and on up to `threads` - 1 workers if cores are free.
void run_loop(const Loop& loop, int threads) noexcept;

}  // namespace serrate::cpu
