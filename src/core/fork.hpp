// Keeps fork() from copying shared state that another thread is changing, or a lock that it holds: fork() waits until
// no thread holds a Mutex or is initialising a function-local static.
#pragma once

#include <cstdint>
#include <mutex>

namespace serrate {

// The library's only kind of lock. A fork waits for its holder, so never hold it while waiting for work to arrive.
class Mutex {
 public:
  void lock() noexcept;
  void unlock() noexcept;

 private:
  std::mutex mutex_;
};

// Greater in a child than in its parent. A child has none of the other threads, so whatever counts or waits for
// threads keeps this number, and starts afresh when it differs.
int64_t process_generation();

}  // namespace serrate
