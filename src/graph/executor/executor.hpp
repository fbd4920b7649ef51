#pragma once

#include <memory>
#include <span>

#include "core/context.hpp"
#include "core/tensor.hpp"
#include "graph/ir/graph.hpp"
#include "serrate/allocator.h"

namespace serrate::graph {

class WeightLoader;

struct ExecutorOptions {
  DType dtype = DType::kNone;  // The float type to compute in; kNone keeps the graph's. Inputs and outputs keep theirs.
  DType quantized = DType::kNone;  // int8 or FP8, for the products with weights.
  bool allow_tf32 = false;
};

struct RunOptions {
  const int32_t* cancel = nullptr;  // As in serrate_model_run_cancellable().
  void* stream = nullptr;
  // If given, a run on a GPU only enqueues its work, and reports here. This and every tensor are then pinned host
  // memory, which stays as it is until the work has ended, and whose addresses seldom change.
  Fault* deferred_fault = nullptr;
};

// A graph made ready to run on one device, with any sizes. The context's device must be current in each call.
class Executor {
 public:
  // Takes a tidy graph, which is not kept. It can run once `loader` has finished.
  Executor(std::shared_ptr<const Context> context, const Graph& graph, const ExecutorOptions& options,
           WeightLoader& loader);
  ~Executor();

  // Inputs and outputs are in the graph's order, already checked against its types; `symbols` is from bind_symbols().
  // Each is contiguous, and on the context's device or, if its device_type says so, on the host. Host outputs are
  // complete on return. Many threads may run at once.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Integers symbols,
           const RunOptions& options) const;
  // Frees the memory that no run is working in.
  void trim() const;

  // Of the memory that runs work in; the weights are not counted.
  serrate_allocator_statistics memory_statistics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace serrate::graph
