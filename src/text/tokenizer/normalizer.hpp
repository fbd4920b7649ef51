// A tokenizer's first step, which rewrites text.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/settings.hpp"

namespace serrate::text {

class Normalizer {
 public:
  using Stage = std::function<void(std::string&)>;

  Normalizer(const Setting& setting, bool lowercases_first);

  bool is_empty() const { return stages_.empty(); }
  // No stage changes a text that is all ASCII.
  bool keeps_ascii() const { return keeps_ascii_; }
  void operator()(std::string& text) const;

 private:
  std::vector<Stage> stages_;
  bool keeps_ascii_;
};

// SentencePiece's table of replacements, in base 64.
Normalizer::Stage read_character_map(const Setting& setting);

}  // namespace serrate::text
