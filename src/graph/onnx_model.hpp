// A model from ONNX, where an input that also has an initializer is optional. The usual program takes none of those,
// and so can fold and fuse them. A run that gives some has a program of its own, which is made at first need.
#pragma once

#include <future>
#include <list>

#include "core/fork.hpp"
#include "graph/import/onnx/source.hpp"
#include "graph/model.hpp"

namespace serrate::graph {

class OnnxModel {
 public:
  using Shared = std::shared_ptr<const Model>;

  OnnxModel(std::shared_ptr<const Context> context, onnx::Source source, const serrate_model_options& options);

  const Model& usual() const { return *usual_; }
  const std::vector<Model::Port>& optional_inputs() const { return optional_inputs_; }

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
  using Given = std::vector<size_t>;  // Places among the optional inputs.
  struct Variant {
    Given given;
    std::shared_future<Shared> model;
    int64_t generation;  // Of the process that makes it.
  };

  Shared variant(const Given& given) const;
  Shared make_variant(const Given& given) const;
  std::vector<Shared> programs() const;

  std::shared_ptr<const Context> context_;
  serrate_model_options options_;
  std::vector<Model::Port> optional_inputs_;
  std::vector<onnx::SourcePort> optional_ports_;
  onnx::Source source_;  // With the required inputs alone. Empty unless there are optional ones.
  Shared usual_;
  mutable Mutex mutex_;
  mutable std::list<Variant> variants_;  // The most recently used comes first.
};

}  // namespace serrate::graph
