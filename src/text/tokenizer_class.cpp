// The file is not checked yet. A part of an unexpected form is left for the tokenizer to refuse.
#include "text/tokenizer_class.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

namespace serrate::text {
namespace {

using nlohmann::json;

bool has_type(const json& step, const char* type) {
  return step.is_object() && step.contains("type") && step["type"] == type;
}

// The normalizer itself, or one of its sequence.
json* find_normalizer(json& file, const char* type) {
  json& whole = file["normalizer"];
  if (!has_type(whole, "Sequence") || !whole["normalizers"].is_array()) return has_type(whole, type) ? &whole : nullptr;
  json& steps = whole["normalizers"];
  const auto found = std::find_if(steps.begin(), steps.end(), [=](const json& step) { return has_type(step, type); });
  return found == steps.end() ? nullptr : &*found;
}

json metaspace(const char* scheme, bool splits) {
  return {{"type", "Metaspace"}, {"replacement", "\u2581"}, {"prepend_scheme", scheme}, {"split", splits}};
}

void rebuild_bert(const Setting& config, json& file) {
  json* normalizer = find_normalizer(file, "BertNormalizer");
  if (normalizer == nullptr) return;
  const Setting strips = config["strip_accents"];
  (*normalizer)["lowercase"] = config["do_lower_case"].flag_or(true);
  (*normalizer)["handle_chinese_chars"] = config["tokenize_chinese_chars"].flag_or(true);
  (*normalizer)["strip_accents"] = strips ? json(strips.flag()) : json();
}

void rebuild_byte_level(const Setting& config, json& file) {
  json& step = file["pre_tokenizer"];
  if (has_type(step, "ByteLevel")) step["add_prefix_space"] = config["add_prefix_space"].flag_or(false);
}

void rebuild_sentencepiece(const Setting& config, json& file) {
  if (!has_type(file["pre_tokenizer"], "Metaspace")) return;
  json* characters = find_normalizer(file, "Precompiled");
  file["normalizer"] = characters != nullptr ? json(std::move(*characters)) : json();
  const json marks = metaspace(config["add_prefix_space"].flag_or(true) ? "always" : "never", true);
  file["pre_tokenizer"] = {{"type", "Sequence"},
                           {"pretokenizers", json::array({{{"type", "WhitespaceSplit"}}, marks})}};
}

void rebuild_llama(const Setting& config, json& file) {
  if (find_normalizer(file, "Prepend") == nullptr) return;
  const char* where = config["legacy"].flag_or(false) ? "always" : "first";
  file["normalizer"] = nullptr;
  file["pre_tokenizer"] = metaspace(config["add_prefix_space"].flag_or(true) ? where : "never", false);
}

struct TokenizerClass {
  std::string_view name, model_type;
  void (*rebuild)(const Setting& config, json& file);
};

constexpr TokenizerClass kClasses[] = {
    {"BertTokenizer", "bert", rebuild_bert},
    {"DistilBertTokenizer", "distilbert", rebuild_bert},
    {"ElectraTokenizer", "electra", rebuild_bert},
    {"MPNetTokenizer", "mpnet", rebuild_bert},
    {"RobertaTokenizer", "roberta", rebuild_byte_level},
    {"GPT2Tokenizer", "gpt2", rebuild_byte_level},
    {"XLMRobertaTokenizer", "xlm-roberta", rebuild_sentencepiece},
    {"CamembertTokenizer", "camembert", rebuild_sentencepiece},
    {"LlamaTokenizer", "llama", rebuild_llama},
};

void add_missing_tokens(const Setting& listed, json& file) {
  json& tokens = file["added_tokens"];
  if (!listed || !(tokens.is_array() || tokens.is_null())) return;
  std::set<std::string> known;
  for (const json& token : tokens) {
    if (token.contains("content") && token["content"].is_string()) known.insert(token["content"].get<std::string>());
  }
  std::map<std::pair<size_t, std::string>, json> missing;  // By their ids, which are decimal texts.
  listed.for_each_member([&](const std::string& id, const Setting& token) {
    if (!known.insert(token["content"].text()).second) return;
    json& added = missing[{id.size(), id}] = {{"content", token["content"].text()}};
    for (const char* flag : {"single_word", "lstrip", "rstrip"}) added[flag] = token[flag].flag_or(false);
    added["normalized"] = token["normalized"].flag_or(!token["special"].flag_or(false));
  });
  for (auto& [id, token] : missing) tokens.push_back(std::move(token));
}

}  // namespace

void apply_tokenizer_config(const Setting& config, std::string_view model_type, json& file) {
  if (!file.is_object() || config.brief() == "{}") return;
  const std::string name = config["tokenizer_class"].text_or("");
  for (const TokenizerClass& each : kClasses) {
    if (name.empty() ? model_type == each.model_type : name.starts_with(each.name)) each.rebuild(config, file);
  }
  add_missing_tokens(config["added_tokens_decoder"], file);
}

}  // namespace serrate::text
