#include "graph/import/huggingface/import.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "graph/import/folder.hpp"
#include "graph/import/huggingface/recipe.hpp"
#include "graph/import/onnx/source.hpp"
#include "graph/ir/copy.hpp"
#include "graph/optimize.hpp"
#include "graph/passes/take_packed.hpp"

namespace serrate::graph::huggingface {
namespace {

// The folder's ONNX file, if there is one and the recipe is not for this model.
std::optional<std::string> find_onnx(const std::string& folder, const Setting& config) {
  if (has_family(config) && has_safetensors(folder)) return std::nullopt;
  for (const char* name : {"/onnx/model.onnx", "/model.onnx"}) {
    if (is_present(folder + name)) return folder + name;
  }
  return std::nullopt;
}

bool is_class(const Setting& config, std::string_view ending) {
  const Setting classes = config["architectures"];
  return classes && classes.size() > 0 && classes.item(0).text().ends_with(ending);
}

Task read_task(const Setting& config) {
  Task task;
  if (is_class(config, "ForSequenceClassification")) task.labelled = Task::Labelled::kSequences;
  if (is_class(config, "ForTokenClassification")) task.labelled = Task::Labelled::kTokens;
  if (task.labelled == Task::Labelled::kNothing) return task;
  const Setting names = config["id2label"], padding = config["pad_token_id"];
  if (names) names.for_each_member([&](const std::string&, const Setting&) { ++task.labels; });
  if (task.labels == 0) task.labels = std::max(config["num_labels"].count_or(2), 1);
  if (padding && padding.number() >= 0) task.padding_id = padding.count();
  return task;
}

// The outputs that a text model reads, under the names that it knows.
Graph with_text_outputs(const Graph& graph, const std::string& path) {
  const auto find = [&](std::string_view name, int rank) -> Value* {
    const auto found = std::ranges::find(graph.outputs(), name, &Output::name);
    const bool fits = found != graph.outputs().end() && found->value->rank() == rank &&
                      found->value->size(-1).is_constant() && is_float(found->value->dtype());
    return fits ? found->value : nullptr;
  };
  Value *states = find("last_hidden_state", 3), *logits = find("logits", 2);
  if (states == nullptr) states = find("token_embeddings", 3);
  require_supported(
      states != nullptr || logits != nullptr,
      "{} gives neither last_hidden_state or token_embeddings [batch, length, width], nor logits [batch, labels]",
      path);
  std::vector<Output> outputs;
  if (states != nullptr) outputs.push_back({"last_hidden_state", states});
  if (logits != nullptr) outputs.push_back({"logits", logits});
  return copy_of(graph, outputs);
}

Graph read_packed_onnx(const std::string& path) {
  Graph graph = with_text_outputs(onnx::import_model(onnx::read_file(path)).graph, path);
  const std::optional<size_t> mask = find_mask_input(graph);
  require_supported(mask.has_value(), "{} has no input attention_mask [batch, length]", path);
  for (const Value* input : graph.inputs()) {
    const bool is_known = input == graph.inputs()[*mask] || input->name == "input_ids" ||
                          input->name == "token_type_ids" || input->name == "position_ids";
    require_supported(is_known, "{} takes '{}', which a tokenizer does not give", path, input->name);
    require_supported(input->rank() == 2 && !input->size(0).is_constant() && !input->size(1).is_constant(),
                      "{} takes '{}' as {}; export it with any batch size and length", path, input->name,
                      input->type.text());
  }
  serrate_model_options options{};
  options.zero_padding = 1;
  Graph unpadded;
  optimize(graph, options, &unpadded);
  return take_packed(unpadded, *mask);
}

void read_network(const std::string& folder, const Setting& config, PackedNetwork& network) {
  if (const std::optional<std::string> path = find_onnx(folder, config)) {
    network.graph = read_packed_onnx(*path);
    network.pads_inside = true;
    const Setting positions = config[config["max_position_embeddings"] ? "max_position_embeddings" : "n_positions"];
    if (positions && positions.number() > 0) network.trained_tokens = positions.count();
    return;
  }
  const Architecture architecture = read_architecture(config);
  Task task = read_task(config);
  if (task.labelled == Task::Labelled::kTokens) task = {};
  network.graph = packed_graph(architecture, task, Safetensors(folder));
  optimize(network.graph, {});
  network.uncounted_id = architecture.uncounted_id;
  network.padding_id = task.padding_id;
  network.trained_tokens = architecture.positions - (int64_t{architecture.uncounted_id.value_or(-1)} + 1);
  network.has_position_table = !architecture.modules.positions.empty();
  network.may_pass_float16 = architecture.may_pass_float16;
}

}  // namespace

Imported import_padded(const std::string& folder) {
  std::optional<Imported> imported;
  Setting::read(folder + "/config.json", [&](const Setting& config) {
    if (const std::optional<std::string> path = find_onnx(folder, config)) {
      imported = onnx::import_model(onnx::read_file(*path));
    } else {
      const Architecture architecture = read_architecture(config);
      imported = {padded_graph(architecture, read_task(config), Safetensors(folder))};
    }
  });
  return std::move(*imported);
}

PackedNetwork import_packed(const std::string& folder) {
  PackedNetwork network;
  Setting::read(folder + "/config.json", [&](const Setting& config) {
    read_network(folder, config, network);
    network.is_language_model = is_class(config, "ForCausalLM") && config["is_causal"].flag_or(true);
    const Output& last = network.graph.outputs().back();
    const Setting names = config["id2label"];
    for (int64_t label = 0; last.name == "logits" && label < last.value->size(1).constant(); ++label) {
      const std::string key = std::to_string(label), unnamed = "LABEL_" + key;
      network.labels.push_back(names && names[key].is_text() ? names[key].text() : unnamed);
    }
  });
  return network;
}

}  // namespace serrate::graph::huggingface
