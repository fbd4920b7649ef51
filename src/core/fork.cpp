#include "core/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace serrate {
namespace {

constexpr uint32_t kForking = uint32_t{1} << 31;

// The holds of all threads, and kForking. It stays at kForking alone while the process is copied.
constinit std::atomic<uint32_t> gate = 0;
constinit std::mutex forkers;
constinit int64_t generation = 0;

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(100)); }

// A newcomer gives way to a waiting fork, but only once while any hold remains: that hold may be its own, or that of a
// thread that waits for it.
void hold_off_forks() {
  for (bool has_given_way = false;; has_given_way = true) {
    uint32_t seen = gate.load(std::memory_order_relaxed);
    while (seen < kForking || (has_given_way && seen != kForking)) {
      if (gate.compare_exchange_weak(seen, seen + 1)) return;
    }
    nap();
  }
}

void allow_forks() { --gate; }

void before_fork() {
  forkers.lock();
  gate += kForking;
  while (gate != kForking) nap();
}

void after_fork() {
  gate = 0;
  forkers.unlock();
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(before_fork, after_fork, [] {
    ++generation;
    after_fork();
  });
}

}  // namespace

void Mutex::lock() noexcept {
  hold_off_forks();
  mutex_.lock();
}

void Mutex::unlock() noexcept {
  mutex_.unlock();
  allow_forks();
}

int64_t process_generation() { return generation; }

}  // namespace serrate

// The compiler puts these calls around the initialiser of each function-local static, and the linker's --wrap sends
// them here. A child would wait for ever at a static that was half made.
extern "C" {

int __real___cxa_guard_acquire(int64_t* guard);
void __real___cxa_guard_release(int64_t* guard);
void __real___cxa_guard_abort(int64_t* guard);

int __wrap___cxa_guard_acquire(int64_t* guard) {
  serrate::hold_off_forks();
  const int must_initialise = __real___cxa_guard_acquire(guard);
  if (must_initialise == 0) serrate::allow_forks();
  return must_initialise;
}

void __wrap___cxa_guard_release(int64_t* guard) {
  __real___cxa_guard_release(guard);
  serrate::allow_forks();
}

void __wrap___cxa_guard_abort(int64_t* guard) {
  __real___cxa_guard_abort(guard);
  serrate::allow_forks();
}
}
