// A loop whose items several threads take in turn.
#pragma once

#include <fenv.h>
#include <semaphore.h>

#include <atomic>
#include <chrono>
#include <cstdint>

#include "cpu/threads/cores.hpp"
#include "cpu/threads/pool.hpp"

namespace serrate::cpu {

// Returns whether `condition` came true within `limit`.
template <class Condition>
bool spin_until(std::chrono::nanoseconds limit, const Condition& condition) {
  for (const auto end = std::chrono::steady_clock::now() + limit; std::chrono::steady_clock::now() < end;) {
    for (int round = 0; round < 8; ++round) {
      if (condition()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();  // Leaves the core to its other hardware thread.
#elif defined(__aarch64__)
      asm volatile("isb");  // A short wait. Most cores take `yield` as no instruction at all.
#endif
    }
  }
  return false;
}

// It outlives each loop that it holds, so a thread that joined and then lost its core keeps nobody waiting: it finds no
// item left when it returns. Only a thread that has taken items touches the caller's memory.
class alignas(64) SharedLoop {
 public:
  SharedLoop() { sem_init(&finished_, 0, 0); }

  // Makes the caller the first member, unless the last loop still has one. `budget` is only kept for the members.
  bool open(const Loop& loop, int seats, int budget);
  // The caller's last step: waits for the items that others have taken.
  void finish(int64_t done);

  int members() const { return members_of(state_.load()); }
  bool has_room() const { return has_room(state_.load()); }
  // Returns the worker's thread number in this loop, or 0 if there is no room. It takes on the caller's floating-point
  // mode, so that the bits do not depend on who takes an item.
  int join(int worker);
  void leave(int thread, int64_t done);

  // The rest is for members.
  // Takes some items and runs them. Returns how many, which is 0 when none is left.
  int64_t run_some(int thread);
  int budget() const { return budget_; }

 private:
  static constexpr uint32_t kSeat = 1 << 16;
  static int members_of(uint32_t state) { return static_cast<int>(state % kSeat); }
  static bool has_room(uint32_t state) { return state % kSeat < state / kSeat; }

  std::atomic<uint32_t> state_ = 0;  // Seats * kSeat + members. The seats go when the last item is taken.
  int seats_ = 0;
  int budget_ = 0;
  int64_t at_once_ = 0;
  Loop loop_{};
  femode_t float_mode_{};

  alignas(64) std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> unfinished_ = 0;  // Items, and one for the caller.
  sem_t finished_{};
  std::atomic<bool> is_taken_[kMaxThreads] = {};
};

}  // namespace serrate::cpu
