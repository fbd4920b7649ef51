// What a model's folder says besides its network: sentence-transformers' stages, the prompts and the tokenizer.
#pragma once

#include <map>
#include <optional>

#include "graph/ir/graph.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace serrate::text {

// In the order in which the older layout's flags are joined.
enum class Pooling { kFirst, kMax, kMean, kMeanTimesRoot, kWeightedMean, kLast };

struct Dense {
  std::string folder;
  int64_t in = 0, out = 0;
  bool has_bias = true;
  std::optional<graph::Operation> activation;
  bool normalizes_first = false;  // A Normalize stage comes before it.
};

struct Folder {
  explicit Folder(const std::string& path);

  std::unique_ptr<Tokenizer> load_tokenizer() const;

  std::string network;           // The folder of config.json, the weights and the tokenizer.
  std::vector<Pooling> pooling;  // Empty if the folder does not say.
  bool pools_prompt = true;
  std::vector<Dense> dense;
  bool normalizes = false;  // As the last stage.
  int64_t dimensions = 0;   // Not 0: vectors are cut to this after that.

  std::map<std::string, std::string, std::less<>> prompts;
  std::string default_prompt;
  int64_t max_tokens = 0;        // 0 if the stages do not say.
  int64_t tokenizer_tokens = 0;  // The tokenizer's own limit, or 0.
  bool lowercases = false, gives_types = true;
};

}  // namespace serrate::text
