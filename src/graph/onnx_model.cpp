#include "graph/onnx_model.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/require.hpp"

namespace serrate::graph {
namespace {

// Each has a copy of the weights.
constexpr size_t kMostVariants = 4;

// Takes the inputs that have an initializer out of the source's list.
std::vector<onnx::SourcePort> take_optional_inputs(onnx::Source& source) {
  std::unordered_map<std::string_view, bool> is_taken;
  for (const auto& constant : source.constants) is_taken[constant.first] = false;
  std::vector<onnx::SourcePort> required, optional;
  for (onnx::SourcePort& port : source.inputs) {
    if (const auto found = is_taken.find(port.name); found == is_taken.end()) {
      required.push_back(std::move(port));
    } else if (!std::exchange(found->second, true)) {
      optional.push_back(std::move(port));
    }
  }
  source.inputs = std::move(required);
  return optional;
}

Type declared_type(const onnx::SourcePort& port) {
  Type type{port.dtype, {}};
  for (const onnx::SourceSize& size : port.shape) {
    const auto* fixed = std::get_if<int64_t>(&size);
    type.shape.push_back(fixed ? Dim(*fixed) : Dim::symbol(0, std::get<std::string>(size), false));
  }
  return type;
}

// Null while it is being made, or if that failed.
OnnxModel::Shared if_made(const std::shared_future<OnnxModel::Shared>& model) {
  return model.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? model.get() : nullptr;
}

}  // namespace

OnnxModel::OnnxModel(std::shared_ptr<const Context> context, onnx::Source source, const serrate_model_options& options)
    : context_(std::move(context)), options_(options), optional_ports_(take_optional_inputs(source)) {
  for (const onnx::SourcePort& port : optional_ports_) optional_inputs_.push_back({port.name, declared_type(port)});
  Graph graph = onnx::import_graph(source);
  if (!optional_ports_.empty()) source_ = std::move(source);
  source = {};  // Then each of the file's weights can go as soon as it is prepared.
  usual_ = std::make_shared<const Model>(context_, std::move(graph), options_);
}

OnnxModel::Choice OnnxModel::choose(Model::Tensors inputs) const {
  const size_t required = usual_->inputs().size();
  if (optional_ports_.empty() || inputs.size() <= required) return {usual_, {inputs.begin(), inputs.end()}};
  require(inputs.size() <= required + optional_ports_.size(), "input_count is {}; the model has {}, and {} optional",
          inputs.size(), required, optional_ports_.size());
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
OnnxModel::Shared OnnxModel::variant(const Given& given) const {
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
      Shared model = make_variant(given);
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

OnnxModel::Shared OnnxModel::make_variant(const Given& given) const {
  onnx::Source source = source_;
  std::unordered_set<std::string_view> names;
  for (const size_t place : given) {
    source.inputs.push_back(optional_ports_[place]);
    names.insert(optional_ports_[place].name);
  }
  std::erase_if(source.constants, [&](const auto& constant) { return names.contains(constant.first); });
  source.origin = fmt::format("with a value for '{}'{}, the model", optional_ports_[given[0]].name,
                              given.size() > 1 ? fmt::format(" and {} more", given.size() - 1) : "");
  return std::make_shared<const Model>(context_, onnx::import_graph(source), options_);
}

std::vector<OnnxModel::Shared> OnnxModel::programs() const {
  std::vector<Shared> all{usual_};
  const std::lock_guard lock(mutex_);
  for (const Variant& each : variants_) {
    if (Shared model = if_made(each.model)) all.push_back(std::move(model));
  }
  return all;
}

serrate_allocator_statistics OnnxModel::memory_statistics() const {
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

void OnnxModel::trim() const {
  for (const Shared& program : programs()) program->trim();
}

}  // namespace serrate::graph
