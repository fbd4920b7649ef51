// An optimised graph in an executor, and the checks of each run's tensors.
#pragma once

#include "graph/executor/executor.hpp"
#include "graph/import/imported.hpp"
#include "serrate/model.h"

namespace serrate::graph {

// The context's device must be current in each call that takes a stream, and in the constructor.
class Model {
 public:
  using Tensors = std::span<const serrate_tensor>;

  // It can run once `loader` has finished.
  Model(std::shared_ptr<const Context> context, Graph graph, const serrate_model_options& options,
        WeightLoader& loader);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const Context& context() const { return *context_; }
  serrate_allocator_statistics memory_statistics() const { return executor_->memory_statistics(); }

  void size_outputs(Tensors inputs, std::span<const Port> outputs, serrate_tensor* descriptions, void* stream) const;
  void run(Tensors inputs, Tensors outputs, const RunOptions& options) const;
  void trim() const { executor_->trim(); }

 private:
  std::vector<Tensor> check(Tensors given, const std::vector<Port>& ports, const char* role) const;
  Integers bind(std::span<const Tensor> inputs, void* stream) const;

  std::shared_ptr<const Context> context_;
  std::vector<Port> inputs_, outputs_;
  std::unique_ptr<Executor> executor_;
  Graph signature_;  // The inputs, symbols and assumptions alone.
};

// Throws unless a model can have these options.
void check_options(const serrate_model_options& options);

serrate_tensor on_host(const void* data, DType dtype, const Integers& shape);

// A size that varies is -1.
serrate_tensor describe(const Type& type);

}  // namespace serrate::graph
