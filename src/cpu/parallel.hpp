// Spreads work over a context's threads.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

#include "core/arena.hpp"
#include "core/context.hpp"

namespace serrate::cpu {

// Calls body(item, thread) for each item from 0 to `items`, in no fixed order. `thread` is below both
// context.processors() and `items`. Which thread gets an item varies, so no result may depend on it.
// `body` must not throw.
template <class Body>
void parallel_for(const Context& context, int64_t items, const Body& body) {
  const int threads = context.processors();
  if (threads == 1 || items <= 1) {
    for (int64_t item = 0; item < items; ++item) body(item, 0);
    return;
  }
  // Neighbouring items share cache lines and pages, so a thread takes a few at once where there are plenty.
  const int64_t run = std::clamp<int64_t>(items / (int64_t{32} * threads), 1, 16);
  // The team is always whole: libgomp ends the threads that a smaller one leaves out, and must start them again.
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    if (items <= omp_get_num_threads()) {
      if (thread < items) body(thread, thread);
    } else {
#pragma omp for schedule(dynamic, run) nowait
      for (int64_t item = 0; item < items; ++item) body(item, thread);
    }
  }
}

// An array of scratch for each thread, aligned like the arena.
template <class T>
class PerThread {
 public:
  PerThread() = default;
  PerThread(const Context& context, int64_t count, Arena& arena)
      : stride_(round_up<int64_t>(count, std::max<int64_t>(Arena::kAlignment / sizeof(T), 1))),
        data_(arena.take<T>(stride_ * context.processors())) {}

  T* operator[](int thread) const { return data_ + thread * stride_; }

 private:
  int64_t stride_ = 0;
  T* data_ = nullptr;
};

}  // namespace serrate::cpu
