// Decides which workers are awake, and whom they help.
//
// Work    A caller opens its loop and takes items until none is left. Workers only shorten that, so a worker that is
//         asleep, has lost its core or could not be started costs nothing.
// Budget  Callers and awake workers together stay within the default thread count, or the call's own if that is more.
//         Where the callers alone fill it, each runs its own loop and all workers sleep.
// Shares  A worker joins the loop with the fewest members, and moves on when another has two fewer.
// Idle    Eigen keeps only one thread spinning, and a model's loops follow each other faster than a thread wakes. So
//         the task that a worker is woken for is to look for loops, until it has found none for kWorkerSpin.
#include "cpu/threads/pool.hpp"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <vector>

#include "core/fork.hpp"
#include "cpu/threads/shared_loop.hpp"
#include "cpu/threads/workers.hpp"

namespace serrate::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Longer than the serial steps of a model, and than the gap between two calls from Python.
constexpr auto kWorkerSpin = std::chrono::microseconds(500);
constexpr auto kBetweenYields = std::chrono::microseconds(5);
// The pool has room for a thread on each processor, and for this many on a smaller machine.
constexpr int kLeastCapacity = 64;

// Counts the threads that are in a loop.
class Callers {
 public:
  void add(int change) { count_ += change; }
  int count() const { return count_; }
  // The most in the last millisecond or two: a caller that is between two loops still needs its core.
  int recent() const { return recent_; }

  void update_recent() {
    const int count = count_, recent = recent_;
    if (count == 1 && recent == 1) return;
    const int64_t tick = Clock::now().time_since_epoch() / std::chrono::milliseconds(1);
    if (count < recent && tick <= tick_ + 1) return;
    // Many cores read these, so they are written only when they change.
    if (count != recent) recent_ = count;
    if (tick != tick_) tick_ = tick;
  }

 private:
  std::atomic<int> count_ = 0, recent_ = 1;
  std::atomic<int64_t> tick_ = 0;
};

class Pool {
 public:
  bool is_inherited() const { return generation_ != process_generation(); }

  void run(const Loop& loop, int threads) {
    const int seats = static_cast<int>(std::min<int64_t>({threads, capacity_, loop.items}));
    const int budget = std::min(std::max(threads, default_threads_), capacity_);
    callers_.add(1);
    callers_.update_recent();
    if (SharedLoop* shared = open(loop, seats, budget)) {
      seats_for_workers_ += seats - 1;
      const int64_t done = take_part(*shared);
      seats_for_workers_ -= seats - 1;
      shared->finish(done);
    } else {
      loop.run_alone();
    }
    callers_.add(-1);
  }

 private:
  // Null if there are so many callers that none would get help.
  SharedLoop* open(const Loop& loop, int seats, int budget) {
    for (int index = 0; index < std::ssize(loops_); ++index) {
      if (!loops_[index].open(loop, seats, budget)) continue;
      int used = used_loops_;
      while (used <= index && !used_loops_.compare_exchange_weak(used, index + 1)) {
      }
      return &loops_[index];
    }
    return nullptr;
  }

  // Returns how many items the caller ran. It keeps asking for workers, since other callers may have left.
  int64_t take_part(SharedLoop& loop) {
    for (int64_t done = 0;;) {
      if (loop.has_room()) recruit(loop.budget());
      const int64_t more = loop.run_some(0);
      if (more == 0) return done;
      done += more;
      callers_.update_recent();
    }
  }

  void recruit(int budget) {
    const int wanted = std::min<int>(seats_for_workers_, budget - callers_.recent());
    if (awake_ >= wanted) return;
    const std::lock_guard lock(mutex_);
    for (int missing = workers_.start(wanted) - awake_; missing > 0; --missing) {
      ++awake_;
      workers_.wake();
    }
  }

  SharedLoop* neediest() {
    SharedLoop* found = nullptr;
    for (int index = 0, used = used_loops_; index < used; ++index) {
      SharedLoop& loop = loops_[index];
      if (loop.has_room() && (found == nullptr || loop.members() < found->members())) found = &loop;
    }
    return found;
  }

  void serve(int worker) {
    for (Clock::time_point idle_since = Clock::now();;) {
      SharedLoop* loop = neediest();
      if (const int thread = loop == nullptr ? 0 : loop->join(worker); thread != 0) {
        if (!help(*loop, thread)) return;
        idle_since = Clock::now();
      } else if (Clock::now() - idle_since < kWorkerSpin) {
        // Any other thread that wants this core gets it now, rather than when this one is halfway through an item.
        sched_yield();
        spin_until(kBetweenYields, [&] { return neediest() != nullptr; });
      } else {
        --awake_;
        // A caller that came just before has counted on this worker.
        if (neediest() == nullptr) return;
        ++awake_;
      }
    }
  }

  // Returns whether the worker stays awake.
  bool help(SharedLoop& loop, int thread) {
    int64_t done = 0;
    bool stays = true;
    while ((stays = !retires(loop.budget()))) {
      const int64_t more = loop.run_some(thread);
      done += more;
      if (more == 0 || has_more_than_its_share(loop)) break;
    }
    loop.leave(thread, done);
    return stays;
  }

  bool retires(int budget) {
    int awake = awake_;
    return awake + callers_.recent() > budget && awake_.compare_exchange_strong(awake, awake - 1);
  }

  bool has_more_than_its_share(const SharedLoop& loop) {
    const SharedLoop* other = callers_.count() > 1 ? neediest() : nullptr;
    return other != nullptr && other->members() + 2 <= loop.members();
  }

  const int64_t generation_ = process_generation();
  const int default_threads_ = default_threads();
  const int capacity_ = std::clamp(get_nprocs(), kLeastCapacity, kMaxThreads);
  std::vector<SharedLoop> loops_{static_cast<size_t>(2 * capacity_)};
  std::atomic<int> used_loops_ = 0;

  alignas(64) Callers callers_;
  std::atomic<int> seats_for_workers_ = 0;  // Of all open loops.
  std::atomic<int> awake_ = 0;              // With those that are waking.

  alignas(64) Mutex mutex_;
  Workers workers_{capacity_ - 1, [this](int worker) { serve(worker); }};
};

// Never destroyed, since other threads may still run at exit. A forked child leaves its parent's alone, and makes its
// own. Null if there is no memory for it.
Pool* process_pool() {
  static Mutex mutex;
  static std::atomic<Pool*> current = nullptr;
  const auto is_usable = [](const Pool* pool) { return pool != nullptr && !pool->is_inherited(); };
  if (Pool* pool = current; is_usable(pool)) return pool;
  try {
    const std::lock_guard lock(mutex);
    if (!is_usable(current)) current = new Pool;
    return current;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace

void run_loop(const Loop& loop, int threads) noexcept {
  Pool* pool = threads > 1 && loop.items > 1 ? process_pool() : nullptr;
  if (pool == nullptr) return loop.run_alone();
  pool->run(loop, threads);
}

}  // namespace serrate::cpu
