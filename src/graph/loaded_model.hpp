// A model and its programs. The usual one takes no optional input. A run that gives some has a program of its own,
// which is made at first need.
#pragma once

#include <future>
#include <list>

#include "core/fork.hpp"
#include "graph/model.hpp"

namespace serrate::graph {

class LoadedModel {
 public:
  using Shared = std::shared_ptr<const Model>;

  LoadedModel(std::shared_ptr<const Context> context, Imported imported, const serrate_model_options& options);

  const Model& usual() const { return *usual_; }
  const std::vector<Port>& optional_inputs() const { return optional_inputs_; }

  // The program for a run's tensors, and those of them that it takes.
  struct Choice {
    Shared model;
    std::vector<serrate_tensor> inputs;
  };
  Choice choose(Model::Tensors inputs) const;

  // These are of every program.
  serrate_allocator_statistics memory_statistics() const;
  void trim() const;

 private:
  using Given = Imported::Given;
  struct Variant {
    Given given;
    std::shared_future<Shared> model;
    int64_t generation;  // Of the process that makes it.
  };

  Shared variant(const Given& given) const;
  std::vector<Shared> programs() const;

  std::shared_ptr<const Context> context_;
  serrate_model_options options_;
  std::vector<Port> optional_inputs_;
  std::function<Graph(const Given&)> with_inputs_;
  Shared usual_;
  mutable Mutex mutex_;
  mutable std::list<Variant> variants_;  // The most recently used comes first.
};

}  // namespace serrate::graph
