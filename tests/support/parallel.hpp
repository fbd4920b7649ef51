// Spreads a reference's work over the cores, apart from the library's own threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace harness {

// Calls body(index) for each index below `count`. Threads are started only if the work `is_large`.
template <class Body>
void in_parallel(int64_t count, bool is_large, const Body& body) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) body(index);
  };
  std::vector<std::jthread> others;
  const int64_t threads = is_large ? std::thread::hardware_concurrency() : 1;
  for (int64_t started = 1; started < threads && started < count; ++started) others.emplace_back(work);
  work();
}

}  // namespace harness
