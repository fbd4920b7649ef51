#include "text/vocabulary_file.hpp"

#include <nlohmann/json.hpp>
#include <sstream>

#include "core/files.hpp"
#include "core/require.hpp"
#include "core/settings.hpp"
#include "core/utf8.hpp"

namespace serrate::text {
namespace {

using Json = nlohmann::json;

// A token's id is the number of its line.
Json read_vocabulary(const std::string& path) {
  constexpr size_t kMostBytes = 16 << 20;
  const InputFile file(path);
  require_supported(file.size() <= kMostBytes, "{} has {} bytes; the limit is {} MiB", path, file.size(),
                    kMostBytes >> 20);
  const std::string text = file.read_all();
  refuse_lfs_pointer(text, path);
  if (utf8_prefix_bytes(text) != text.size()) fail(SERRATE_ERROR_FILE, "{} is not UTF-8", path);
  Json ids = Json::object();
  std::istringstream lines(text);
  int32_t id = 0;
  for (std::string line; std::getline(lines, line); ++id) ids[line.substr(0, line.find('\r'))] = id;
  return ids;
}

Json describe(const Setting& config, const std::string& path) {
  const Setting kind = config["tokenizer_class"];
  const std::string name = kind.text_or("BertTokenizer");
  if (!name.starts_with("BertTokenizer") && !name.starts_with("DistilBertTokenizer"))
    kind.refuse("needs a tokenizer.json");
  if (!config["do_basic_tokenize"].flag_or(true)) config["do_basic_tokenize"].refuse("needs a tokenizer.json");
  Json ids = read_vocabulary(path), added = Json::array();
  const auto special = [&](const char* key, const char* usual) {
    const Setting given = config[key];
    const std::string token = !given || given.is_text() ? given.text_or(usual) : given["content"].text();
    if (!ids.contains(token)) fail(SERRATE_ERROR_FILE, "{} lacks the token '{:.80}'", path, token);
    added.push_back(
        {{"content", token}, {"single_word", false}, {"lstrip", false}, {"rstrip", false}, {"normalized", false}});
    return Json::array({token, ids[token]});
  };
  special("pad_token", "[PAD]");
  special("mask_token", "[MASK]");
  const Json unknown = special("unk_token", "[UNK]"), first = special("cls_token", "[CLS]"),
             last = special("sep_token", "[SEP]");
  const Setting strips = config["strip_accents"];
  return {{"added_tokens", added},
          {"normalizer",
           {{"type", "BertNormalizer"},
            {"clean_text", true},
            {"handle_chinese_chars", config["tokenize_chinese_chars"].flag_or(true)},
            {"strip_accents", strips ? Json(strips.flag()) : Json()},
            {"lowercase", config["do_lower_case"].flag_or(true)}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"model",
           {{"type", "WordPiece"},
            {"unk_token", unknown[0]},
            {"continuing_subword_prefix", "##"},
            {"max_input_chars_per_word", 100},
            {"vocab", std::move(ids)}}},
          {"post_processor", {{"type", "BertProcessing"}, {"cls", first}, {"sep", last}}}};
}

}  // namespace

std::string describe_bert_tokenizer(const std::string& folder) {
  Setting::read_optional(folder + "/added_tokens.json", [](const Setting& file) {
    if (file.brief() != "{}")
      file.refuse("adds tokens, which needs a tokenizer.json; save the tokenizer again with transformers");
  });
  std::string description;
  Setting::read_optional(folder + "/tokenizer_config.json",
                         [&](const Setting& config) { description = describe(config, folder + "/vocab.txt").dump(); });
  return description;
}

}  // namespace serrate::text
