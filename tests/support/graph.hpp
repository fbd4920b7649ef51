// What tests need of CUDA beyond the library's own entries. Call these on GPU back ends only.
#pragma once

#include <functional>
#include <memory>

#include "support/backend.hpp"

namespace harness {

// The work that `enqueue` puts on the back end's stream, captured as a CUDA graph and not yet run. The capture fails,
// and ends the test case, if that work allocates or waits.
class Graph {
 public:
  Graph(const Backend& backend, const std::function<void()>& enqueue);

  // Runs the graph, waits, and polls for a fault.
  Outcome replay() const;

 private:
  Backend backend_;
  std::shared_ptr<void> executable_;
};

// Holds back whatever is enqueued next on the back end's stream.
void enqueue_delay(const Backend& backend, int milliseconds);

}  // namespace harness
