// A graph taken through the passes to an executor, and the checks of each run's tensors.
#pragma once

#include <array>
#include <map>

#include "graph/executor/executor.hpp"
#include "graph/import/imported.hpp"
#include "serrate/model.h"

namespace serrate::graph {

// The context's device must be current in each call that takes a stream, and in the constructor.
class Model {
 public:
  using Tensors = std::span<const serrate_tensor>;

  Model(std::shared_ptr<const Context> context, Graph graph, const serrate_model_options& options);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const Context& context() const { return *context_; }
  // Indexed by the SERRATE_TEXT_ values.
  const std::array<std::string, 4>& texts() const { return texts_; }
  const std::map<std::string, int64_t, std::less<>>& operator_counts() const { return operator_counts_; }
  serrate_allocator_statistics memory_statistics() const { return executor_->memory_statistics(); }

  void size_outputs(Tensors inputs, std::span<const Port> outputs, serrate_tensor* descriptions, void* stream) const;
  void run(Tensors inputs, Tensors outputs, const int32_t* cancel, void* stream) const;
  void trim() const { executor_->trim(); }
  void write_dumps(const std::string& directory) const;

 private:
  std::vector<Tensor> check(Tensors given, const std::vector<Port>& ports, const char* role) const;
  Integers bind(std::span<const Tensor> inputs, void* stream) const;

  std::shared_ptr<const Context> context_;
  std::vector<Port> inputs_, outputs_;
  std::array<std::string, 4> texts_;
  std::map<std::string, int64_t, std::less<>> operator_counts_;
  std::unique_ptr<Executor> executor_;
  Graph signature_;  // The inputs, symbols and assumptions alone.
};

// A size that varies is -1.
serrate_tensor describe(const Type& type);

}  // namespace serrate::graph
