// The threads of an Eigen pool, started only when they are needed.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace serrate::cpu {

// Not thread-safe. Its threads never end, so it must not be destroyed once one has started.
class Workers {
 public:
  // `work` gets its worker's number, which is below `most`.
  Workers(int most, std::function<void(int worker)> work);
  ~Workers();

  // Returns `count`, or as many as there are if the system starts no more.
  int start(int count);
  // Has one worker call `work` once.
  void wake();

 private:
  struct Threads;

  std::unique_ptr<Threads> threads_;
  int started_ = 0;
  std::chrono::steady_clock::time_point next_attempt_;
};

}  // namespace serrate::cpu
