// A model and its programs. The usual one takes no optional input. A run that gives some has a program of its own,
// which is made at first need. The packed one shares the usual one's weights.
#pragma once

#include <array>
#include <future>
#include <list>
#include <map>

#include "core/fork.hpp"
#include "graph/model.hpp"

namespace serrate::graph {

class LoadedModel {
 public:
  using Shared = std::shared_ptr<const Model>;

  LoadedModel(std::shared_ptr<const Context> context, Imported imported, const serrate_model_options& options);

  const Model& usual() const { return *usual_; }
  const std::vector<Port>& optional_inputs() const { return optional_inputs_; }
  // These three are of the usual program. The texts are indexed by the SERRATE_TEXT_ values.
  const std::array<std::string, 4>& texts() const { return texts_; }
  const std::map<std::string, int64_t, std::less<>>& operator_counts() const { return operator_counts_; }
  void write_dumps(const std::string& directory) const;

  // The program for a run's tensors, and those of them that it takes.
  struct Choice {
    Shared model;
    std::vector<serrate_tensor> inputs;
    std::vector<Constant> made{};  // The inputs that are not the caller's.
  };
  Choice choose(Model::Tensors inputs) const;
  // It waits for `stream` if the offsets are on a GPU.
  Choice choose_packed(Model::Tensors inputs, const serrate_tensor& offsets, void* stream) const;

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

  Shared make_variant(const Given& given) const;
  Shared variant(const Given& given) const;
  std::vector<Shared> programs() const;

  std::shared_ptr<const Context> context_;
  serrate_model_options options_;
  std::vector<Port> optional_inputs_;
  std::function<Graph(const Given&)> with_inputs_;
  std::array<std::string, 4> texts_;
  std::map<std::string, int64_t, std::less<>> operator_counts_;
  std::optional<size_t> mask_input_;
  Shared usual_, packed_;
  std::string why_not_packed_;
  mutable Mutex mutex_;
  mutable std::list<Variant> variants_;  // The most recently used comes first.
};

}  // namespace serrate::graph
