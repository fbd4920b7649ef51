#include "text/folder.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "core/require.hpp"
#include "graph/import/folder.hpp"
#include "serrate/linear.h"
#include "text/tokenizer_class.hpp"
#include "text/vocabulary_file.hpp"

namespace serrate::text {
namespace {

using graph::Op;

constexpr size_t kMostStages = 16;

// In the order of Pooling: each mode's name, and its flag in the older layout.
constexpr std::pair<std::string_view, std::string_view> kModes[] = {
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"},
};

// A setting that may be absent, or one of these.
void expect(const Setting& setting, std::initializer_list<std::string_view> allowed) {
  if (setting && std::ranges::count(allowed, setting.text()) == 0) setting.refuse_unknown();
}

// The class of a dotted name, if it is that package's own.
std::string_view class_in(std::string_view package, const Setting& name) {
  const std::string_view path = name.text();
  if (!path.starts_with(package)) name.refuse_unknown();
  return path.substr(path.rfind('.') + 1);
}

void expect_vectors(const Setting& config) {
  for (const char* key : {"module_input_name", "module_output_name"}) expect(config[key], {"sentence_embedding"});
}

void read_transformer(const Setting& config, Folder& folder) {
  config.for_each_member([](const std::string& key, const Setting& value) {
    constexpr std::string_view kRead[] = {"max_seq_length",  "do_lower_case",      "transformer_task",
                                          "modality_config", "module_output_name", "unpad_inputs"};
    if (value && (key == "model_args" || key == "model_kwargs")) return value.allow_only({"add_pooling_layer"});
    if (value && value.brief() != "{}" && std::ranges::count(kRead, key) == 0) {
      value.refuse("is a setting that serrate does not know");
    }
  });
  expect(config["transformer_task"], {"feature-extraction", "sequence-classification"});
  expect(config["module_output_name"], {"token_embeddings", "scores"});
  if (const Setting modalities = config["modality_config"]) {
    if (const Setting chat = modalities["message"])
      chat.refuse("asks for a chat template, which serrate does not apply");
    modalities.allow_only({"text"});
    const Setting text = modalities["text"];
    expect(text["method"], {"forward"});
    expect(text["method_output_name"], {"last_hidden_state", "logits"});
  }
  folder.max_tokens = config["max_seq_length"].count_or(0);
  folder.lowercases = config["do_lower_case"].flag_or(false);
}

void read_pooling(const Setting& config, Folder& folder) {
  config.allow_only({"word_embedding_dimension", "embedding_dimension", "include_prompt", "pooling_mode",
                     kModes[0].second, kModes[1].second, kModes[2].second, kModes[3].second, kModes[4].second,
                     kModes[5].second});
  folder.pools_prompt = config["include_prompt"].flag_or(true);
  const auto add = [&](const Setting& name) {
    const auto* mode = std::ranges::find(kModes, name.text(), [](const auto& each) { return each.first; });
    if (mode == std::end(kModes)) name.refuse_unknown();
    if (folder.pooling.size() == std::size(kModes)) name.refuse("is one mode too many");
    folder.pooling.push_back(static_cast<Pooling>(mode - kModes));
  };
  if (const Setting modes = config["pooling_mode"]) {
    modes.is_list() ? modes.for_each_item(add) : add(modes);
  } else {
    for (const auto& mode : kModes) {
      if (config[mode.second].flag_or(false)) folder.pooling.push_back(static_cast<Pooling>(&mode - kModes));
    }
  }
  if (folder.pooling.empty()) folder.pooling = {Pooling::kMean};
}

std::optional<graph::Operation> read_activation(const Setting& name) {
  const auto fused = [](int64_t kind) { return graph::Operation{Op::kActivation, {}, {{"activation", kind}}}; };
  const std::string_view kind = name ? class_in("torch.nn.", name) : "Tanh";
  if (kind == "Tanh" || kind == "Sigmoid") return graph::Operation{kind == "Tanh" ? Op::kTanh : Op::kSigmoid, {}, {}};
  if (kind == "ReLU") return fused(SERRATE_ACTIVATION_RELU);
  if (kind == "GELU") return fused(SERRATE_ACTIVATION_GELU);
  if (kind == "SiLU") return fused(SERRATE_ACTIVATION_SILU);
  if (kind != "Identity") name.refuse_unknown();
  return std::nullopt;
}

void read_dense(const Setting& config, const std::string& path, Folder& folder) {
  config.allow_only({"in_features", "out_features", "bias", "activation_function", "module_input_name",
                     "module_output_name", "use_residual"});
  expect_vectors(config);
  if (config["use_residual"].flag_or(false)) config["use_residual"].refuse("must be false");
  if (config["out_features"].count() == 0) config["out_features"].reject("must be above 0");
  folder.dense.push_back({path, config["in_features"].count(), config["out_features"].count(),
                          config["bias"].flag_or(true), read_activation(config["activation_function"]),
                          std::exchange(folder.normalizes, false)});
}

void read_stage(const Setting& stage, size_t index, const std::string& root, Folder& folder) {
  const Setting type = stage["type"];
  const std::string_view kind = class_in("sentence_transformers.", type);
  if (kind != "Transformer" && kind != "Pooling" && kind != "Dense" && kind != "Normalize") type.refuse_unknown();
  if ((kind == "Transformer") != (index == 0) || (kind == "Pooling") != (index == 1)) {
    type.refuse("is out of place: a Transformer must come first, and Pooling second");
  }
  const std::string &name = stage["path"].text(), path = name.empty() ? root : root + "/" + name;
  // Normalize has no files, so Git drops its folder.
  if (!name.empty() && (kind != "Normalize" || graph::is_present(path)))
    graph::find_beside(root + "/modules.json", name, "modules.json: the path");
  if (kind == "Transformer") folder.network = path;
  if (kind == "Pooling") Setting::read(path + "/config.json", [&](const Setting& file) { read_pooling(file, folder); });
  if (kind == "Dense")
    Setting::read(path + "/config.json", [&](const Setting& file) { read_dense(file, path, folder); });
  if (kind == "Normalize") {
    if (!name.empty()) Setting::read_optional(path + "/config.json", expect_vectors);
    folder.normalizes = true;
  }
}

void read_prompts(const Setting& config, Folder& folder) {
  config.allow_only({"__version__", "model_type", "prompts", "default_prompt_name", "similarity_fn_name",
                     "truncate_dim", "activation_fn"});
  expect(config["model_type"], {"SentenceTransformer", "CrossEncoder"});
  if (const Setting prompts = config["prompts"]) {
    prompts.for_each_member(
        [&](const std::string& name, const Setting& text) { folder.prompts[name] = text.text_or(""); });
  }
  if (const Setting name = config["default_prompt_name"]) {
    if (!folder.prompts.contains(name.text())) name.reject("names none of the prompts");
    folder.default_prompt = folder.prompts[name.text()];
  }
  folder.dimensions = config["truncate_dim"].count_or(0);
}

// Its other settings are for apply_tokenizer_config(), or for padding and decoding.
void read_tokenizer_config(const Setting& config, Folder& folder) {
  expect(config["truncation_side"], {"right"});
  if (config["split_special_tokens"].flag_or(false)) config["split_special_tokens"].refuse("must be false");
  const double limit = config["model_max_length"].number_or(0);  // 1e30 stands for none.
  folder.tokenizer_tokens = limit >= 1 && limit <= INT32_MAX ? static_cast<int64_t>(limit) : 0;
  if (const Setting inputs = config["model_input_names"]) {
    folder.gives_types = false;
    inputs.for_each_item([&](const Setting& name) { folder.gives_types |= name.text() == "token_type_ids"; });
  }
}

}  // namespace

Folder::Folder(const std::string& path) : network(path) {
  if (std::error_code error; !std::filesystem::is_directory(path, error)) {
    fail(SERRATE_ERROR_FILE, "{} is not a folder{}", path, error ? ": " + error.message() : "");
  }
  Setting::read_optional(path + "/config_sentence_transformers.json",
                         [&](const Setting& file) { read_prompts(file, *this); });
  if (graph::is_present(path + "/modules.json")) {
    Setting::read(path + "/modules.json", [&](const Setting& stages) {
      if (stages.size() > kMostStages) stages.refuse(fmt::format("has over {} stages, the limit", kMostStages));
      for (size_t index = 0; index < stages.size(); ++index) read_stage(stages.item(index), index, path, *this);
    });
  }
  // The first releases of sentence-transformers named this file after the family.
  for (const char* family : {"bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"}) {
    const std::string file = fmt::format("{}/sentence_{}_config.json", network, family);
    if (!graph::is_present(file)) continue;
    Setting::read(file, [&](const Setting& config) { read_transformer(config, *this); });
    break;
  }
  Setting::read_optional(network + "/tokenizer_config.json",
                         [&](const Setting& file) { read_tokenizer_config(file, *this); });
}

std::unique_ptr<Tokenizer> Folder::load_tokenizer() const {
  std::unique_ptr<Tokenizer> tokenizer;
  const auto make = [&](const Setting& file) { tokenizer = std::make_unique<Tokenizer>(file, lowercases); };
  if (graph::is_present(network + "/tokenizer.json") || !graph::is_present(network + "/vocab.txt")) {
    std::string model_type;
    Setting::read_optional(network + "/config.json",
                           [&](const Setting& file) { model_type = file["model_type"].text_or(""); });
    Setting::read_optional(network + "/tokenizer_config.json", [&](const Setting& config) {
      Setting::read(network + "/tokenizer.json", make,
                    [&](nlohmann::json& file) { apply_tokenizer_config(config, model_type, file); });
    });
  } else {
    Setting::parse(describe_bert_tokenizer(network), network + "/vocab.txt", make);
  }
  return tokenizer;
}

}  // namespace serrate::text
