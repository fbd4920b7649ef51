#include "cpu/threads/shared_loop.hpp"

#include <algorithm>

namespace serrate::cpu {
namespace {

// A caller that sleeps takes about half of this to wake. It does not yield, which could cost it a whole time slice.
constexpr auto kCallerSpin = std::chrono::microseconds(100);

void wait_for(sem_t& semaphore) {
  if (spin_until(kCallerSpin, [&] { return sem_trywait(&semaphore) == 0; })) return;
  while (sem_wait(&semaphore) != 0) {  // A signal's handler ran.
  }
}

}  // namespace

bool SharedLoop::open(const Loop& loop, int seats, int budget) {
  uint32_t unused = 0;
  if (state_.load() != unused || !state_.compare_exchange_strong(unused, 1)) return false;
  seats_ = seats;
  budget_ = budget;
  // Neighbouring items share cache lines and pages, so a thread takes a few at once where there are plenty.
  at_once_ = std::clamp<int64_t>(loop.items / (int64_t{32} * seats), 1, 16);
  loop_ = loop;
  fegetmode(&float_mode_);
  next_.store(0, std::memory_order_relaxed);
  unfinished_.store(loop.items + 1, std::memory_order_relaxed);
  state_ += seats * kSeat;
  return true;
}

void SharedLoop::finish(int64_t done) {
  if ((unfinished_ -= done + 1) != 0) wait_for(finished_);
  --state_;
}

int SharedLoop::join(int worker) {
  if (!has_room(state_++)) {
    --state_;
    return 0;
  }
  fesetmode(&float_mode_);
  // The same number as last time if it is free, since that thread's scratch is in this core's cache.
  for (int wish = worker;; ++wish) {
    const int thread = 1 + wish % (seats_ - 1);
    if (!is_taken_[thread].exchange(true)) return thread;
  }
}

void SharedLoop::leave(int thread, int64_t done) {
  if (done > 0 && (unfinished_ -= done) == 0) sem_post(&finished_);
  is_taken_[thread].store(false, std::memory_order_release);
  --state_;
}

int64_t SharedLoop::run_some(int thread) {
  const int64_t first = next_.fetch_add(at_once_, std::memory_order_relaxed);
  if (first >= loop_.items) return 0;
  const int64_t end = std::min(first + at_once_, loop_.items);
  if (end == loop_.items) state_ -= seats_ * kSeat;
  loop_.run(loop_.body, first, end, thread);
  return end - first;
}

}  // namespace serrate::cpu
