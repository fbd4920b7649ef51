#include "graph/loaded_model.hpp"

#include <algorithm>
#include <utility>

#include "core/files.hpp"
#include "core/require.hpp"
#include "graph/executor/weights.hpp"
#include "graph/optimize.hpp"
#include "graph/packed_inputs.hpp"
#include "graph/passes/take_packed.hpp"

namespace serrate::graph {
namespace {

// Each has a copy of the weights.
constexpr size_t kMostVariants = 4;

// Null while it is being made, or if that failed.
LoadedModel::Shared if_made(const std::shared_future<LoadedModel::Shared>& model) {
  return model.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? model.get() : nullptr;
}

uint64_t fnv1a(const std::string& text) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  return hash;
}

}  // namespace

LoadedModel::LoadedModel(std::shared_ptr<const Context> context, Imported imported,
                         const serrate_model_options& options)
    : context_(std::move(context)),
      options_(options),
      optional_inputs_(std::move(imported.optional_inputs)),
      with_inputs_(std::move(imported.with_inputs)),
      mask_input_(find_mask_input(imported.graph)),
      why_not_packed_("it has no input [batch, length] that is named as its padding mask, such as 'attention_mask'") {
  check_options(options);
  Graph &graph = imported.graph, unpadded;
  texts_[SERRATE_TEXT_IMPORTED_DUMP] = dump(graph);
  texts_[SERRATE_TEXT_REPORT] = optimize(graph, options, mask_input_ ? &unpadded : nullptr);
  texts_[SERRATE_TEXT_DUMP] = dump(graph);
  texts_[SERRATE_TEXT_GRAPHVIZ] = to_graphviz(graph);
  for (const Node* node : graph.nodes()) ++operator_counts_[name_of(node->op)];
  std::optional<Graph> packed;
  try {
    if (mask_input_) packed = take_packed(std::exchange(unpadded, {}), *mask_input_);
  } catch (const Error& error) {
    if (error.code() == SERRATE_ERROR_OUT_OF_MEMORY) throw;
    why_not_packed_ = error.what();  // Only a packed run needs it.
  }
  WeightLoader loader(context_);
  usual_ = std::make_shared<Model>(context_, std::move(graph), options, loader);
  if (packed) packed_ = std::make_shared<Model>(context_, std::move(*packed), options, loader);
  loader.finish();
}

void LoadedModel::write_dumps(const std::string& directory) const {
  require(!directory.empty(), "directory is empty");
  const std::string &before = texts_[SERRATE_TEXT_IMPORTED_DUMP], &after = texts_[SERRATE_TEXT_DUMP];
  const std::string stem = fmt::format("{}/{:016x}", directory, fnv1a(before + after));
  write_new_file(stem + ".before.txt", before);
  write_new_file(stem + ".after.txt", after);
}

LoadedModel::Choice LoadedModel::choose_packed(Model::Tensors inputs, const serrate_tensor& offsets,
                                               void* stream) const {
  require_supported(packed_ != nullptr, "the model cannot take packed tokens: {}", why_not_packed_);
  Choice choice{packed_, {inputs.begin(), inputs.end()}};
  choice.made = complete_packed_inputs(*usual_, *mask_input_, {offsets, "offsets"}, choice.inputs, stream);
  return choice;
}

LoadedModel::Shared LoadedModel::make_variant(const Given& given) const {
  Graph graph = with_inputs_(given);
  optimize(graph, options_);
  WeightLoader loader(context_);
  Shared model = std::make_shared<Model>(context_, std::move(graph), options_, loader);
  loader.finish();
  return model;
}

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

std::vector<LoadedModel::Shared> LoadedModel::programs() const {
  std::vector<Shared> all{usual_};
  if (packed_) all.push_back(packed_);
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
