// Spreads work over a context's threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/arena.hpp"
#include "core/context.hpp"
#include "cpu/threads/pool.hpp"

namespace serrate::cpu {

// Calls body(item, thread) for each item from 0 to `items`, in no fixed order. `thread` is below both
// context.processors() and `items`. Which thread gets an item varies, so no result may depend on it.
// `body` must not throw.
template <class Body>
void parallel_for(const Context& context, int64_t items, const Body& body) {
  const auto run = [](const void* erased, int64_t first, int64_t end, int thread) {
    for (int64_t item = first; item < end; ++item) (*static_cast<const Body*>(erased))(item, thread);
  };
  run_loop({items, &body, run}, context.processors());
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
