#include "graph/import/huggingface/config.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>
#include <sstream>

#include "core/text.hpp"
#include "serrate/linear.h"

namespace serrate::graph::huggingface {
namespace {

constexpr std::string_view kHarmless =
    // Where the file comes from, and how to load it.
    "_* *_version transformers.js_config unsloth_* model_type architectures *dtype name model_name language* "
    "tokenizer_class xla_device *matryoshka* "
    "tokenizer_type use_bfloat16 torchscript return_dict output_* *attn_implementation use_flash_attn* use_cache "
    "cache_implementation chunk_size_feed_forward tie_* vocab_size sentence_transformers sbert_ce_* "
    // Training.
    "*dropout* *_pdrop initializer_* gradient_checkpointing pretraining_tp finetuning_task problem_type tf_legacy_loss "
    "id2label label2id num_labels *_token_id *_token_ids eos_ids directionality pooler_* total_flos "
    // Generating text.
    "task_specific_params do_sample early_stopping max_length min_length num_beam* num_return_sequences temperature "
    "top_k top_p typical_p *_penalty *no_repeat_ngram_size remove_invalid_values return_dict_in_generate "
    "*suppress_tokens "
    // Other features, while they are off.
    "is_decoder=false is_encoder_decoder=false add_cross_attention=false pruned_heads={} "
    "position_embedding_type=\"absolute\" partial_rotary_factor=1 partial_rotary_factor=1.0 ";

double above_zero(const Setting& setting) {
  if (!(setting.number() > 0 && setting.number() < 1e30)) setting.reject("must be above 0");
  return setting.number();
}

// Llama 3 slows the long waves, keeps the short ones, and blends those between.
float blend(const Setting& parameters, float frequency) {
  const double low = above_zero(parameters["low_freq_factor"]), high = above_zero(parameters["high_freq_factor"]);
  if (high <= low) parameters["high_freq_factor"].reject("must be above low_freq_factor");
  const double turns = above_zero(parameters["original_max_position_embeddings"]) * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / above_zero(parameters["factor"])));
}

}  // namespace

Setting Config::get(std::string_view key, std::string_view older_key) {
  read_.insert({key, older_key});
  return file_[older_key.empty() || file_[key] || !file_[older_key] ? key : older_key];
}

bool Config::is_null(std::string_view key) const {
  bool found = false;
  file_.for_each_member([&](const std::string& name, const Setting& value) { found |= name == key && !value; });
  return found;
}

int64_t Config::size(std::string_view key, std::string_view older_key, int64_t absent) {
  const Setting setting = get(key, older_key);
  if (!setting && absent != 0) return absent;
  if (setting.count() == 0) setting.reject("must be above 0");
  return setting.count();
}

double Config::positive(std::string_view key, double absent) { return get(key) ? above_zero(get(key)) : absent; }

int32_t Config::activation(std::string_view key, std::string_view absent) {
  const std::string name = get(key).text_or(absent);
  if (name == "gelu" || name == "gelu_python") return SERRATE_ACTIVATION_GELU;
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") return SERRATE_ACTIVATION_GELU_TANH;
  if (name == "silu" || name == "swish") return SERRATE_ACTIVATION_SILU;
  if (name != "relu") get(key).refuse_unknown();
  return SERRATE_ACTIVATION_RELU;
}

void Config::refuse_unread(std::string_view harmless) const {
  std::istringstream list(std::string(kHarmless).append(harmless));
  const std::vector<std::string> patterns{std::istream_iterator<std::string>(list), {}};
  file_.for_each_member([&](const std::string& key, const Setting& value) {
    if (!value || read_.contains(key)) return;
    const std::string brief = shortened(value.brief(), 80), name = shortened(key, 200);
    const auto matches = [&](const std::string& pattern) {
      const bool has_value = pattern.find('=') != std::string::npos;
      return fnmatch(pattern.c_str(), (has_value ? name + "=" + brief : name).c_str(), 0) == 0;
    };
    if (std::ranges::any_of(patterns, matches)) return;
    value.refuse(
        fmt::format("is {}, a setting that serrate does not know for this family. Remove it only if it changes "
                    "nothing that the model computes",
                    brief));
  });
}

std::vector<float> rotary_frequencies(const Setting& parameters, double theta, int64_t head_size) {
  std::string type = "default";
  if (parameters) {
    const Setting kind = parameters[parameters["rope_type"] ? "rope_type" : "type"],
                  part = parameters["partial_rotary_factor"];
    type = kind.text_or(type);
    if (type != "default" && type != "linear" && type != "llama3") kind.refuse_unknown();
    parameters.allow_only({"rope_type", "type", "rope_theta", "factor", "low_freq_factor", "high_freq_factor",
                           "original_max_position_embeddings", "partial_rotary_factor"});
    if (part.number_or(1) != 1) part.refuse("must be 1");
    if (parameters["rope_theta"]) theta = above_zero(parameters["rope_theta"]);
  }
  std::vector<float> frequencies;
  for (int64_t channel = 0; channel + 1 < head_size; channel += 2) {
    // Rounded at each step, as in transformers: a late position multiplies the last bit.
    const double exponent = static_cast<float>(channel) / static_cast<float>(head_size);
    float frequency = 1 / static_cast<float>(std::pow(theta, exponent));
    if (type == "linear") frequency /= static_cast<float>(above_zero(parameters["factor"]));
    frequencies.push_back(type == "llama3" ? blend(parameters, frequency) : frequency);
  }
  return frequencies;
}

}  // namespace serrate::graph::huggingface
