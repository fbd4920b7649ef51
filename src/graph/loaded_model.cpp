#include "graph/loaded_model.hpp"

#include <algorithm>

#include "core/require.hpp"

namespace serrate::graph {
namespace {

// Each has a copy of the weights.
constexpr size_t kMostVariants = 4;

// Null while it is being made, or if that failed.
LoadedModel::Shared if_made(const std::shared_future<LoadedModel::Shared>& model) {
  return model.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? model.get() : nullptr;
}

}  // namespace

LoadedModel::LoadedModel(std::shared_ptr<const Context> context, Imported imported,
                         const serrate_model_options& options)
    : context_(std::move(context)),
      options_(options),
      optional_inputs_(std::move(imported.optional_inputs)),
      with_inputs_(std::move(imported.with_inputs)),
      usual_(std::make_shared<const Model>(context_, std::move(imported.graph), options_)) {}

LoadedModel::Choice LoadedModel::choose(Model::Tensors inputs) const {
  const size_t required = usual_->inputs().size();
  if (optional_inputs_.empty() || inputs.size() <= required) return {usual_, {inputs.begin(), inputs.end()}};
  require(inputs.size() <= required + optional_inputs_.size(), "input_count is {}; the model has {}, and {} optional",
          inputs.size(), required, optional_inputs_.size());
  Choice choice{usual_, {inputs.begin(), inputs.begin() + static_cast<int64_t>(required)}};
  Given given;
  for (size_t i = required; i < inputs.size(); ++i) {
    if (inputs[i].dtype == SERRATE_DTYPE_NONE) continue;
    given.push_back(i - required);
    choice.inputs.push_back(inputs[i]);
  }
  if (!given.empty()) choice.model = variant(given);
  return choice;
}

// One run makes it, with no lock held, and the others that need it wait. If that one fails, the next tries for itself.
LoadedModel::Shared LoadedModel::variant(const Given& given) const {
  while (true) {
    std::promise<Shared> making;
    std::shared_future<Shared> found;
    std::list<Variant> dropped;  // They are destroyed after the lock is released.
    {
      const std::lock_guard lock(mutex_);
      const auto known = std::ranges::find(variants_, given, &Variant::given);
      // A forked child has lost the thread that was making it.
      if (known != variants_.end() && (known->generation == process_generation() || if_made(known->model))) {
        found = known->model;
        variants_.splice(variants_.begin(), variants_, known);
      } else {
        if (known != variants_.end()) dropped.splice(dropped.end(), variants_, known);
        variants_.push_front({given, making.get_future(), process_generation()});
        if (variants_.size() > kMostVariants) dropped.splice(dropped.end(), variants_, std::prev(variants_.end()));
      }
    }
    if (found.valid() && found.get()) return found.get();
    if (found.valid()) continue;
    dropped.clear();
    try {
      Shared model = std::make_shared<const Model>(context_, with_inputs_(given), options_);
      making.set_value(model);
      return model;
    } catch (...) {
      {
        const std::lock_guard lock(mutex_);
        const auto own = std::ranges::find(variants_, given, &Variant::given);
        if (own != variants_.end()) dropped.splice(dropped.end(), variants_, own);
      }
      making.set_value(nullptr);
      throw;
    }
  }
}

std::vector<LoadedModel::Shared> LoadedModel::programs() const {
  std::vector<Shared> all{usual_};
  const std::lock_guard lock(mutex_);
  for (const Variant& each : variants_) {
    if (Shared model = if_made(each.model)) all.push_back(std::move(model));
  }
  return all;
}

serrate_allocator_statistics LoadedModel::memory_statistics() const {
  serrate_allocator_statistics total{};
  for (const Shared& program : programs()) {
    const serrate_allocator_statistics own = program->memory_statistics();
    total.used_bytes += own.used_bytes;
    total.peak_used_bytes += own.peak_used_bytes;
    total.reserved_bytes += own.reserved_bytes;
    total.live_buffers += own.live_buffers;
    total.allocations += own.allocations;
  }
  return total;
}

void LoadedModel::trim() const {
  for (const Shared& program : programs()) program->trim();
}

}  // namespace serrate::graph
