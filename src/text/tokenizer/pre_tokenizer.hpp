// Cuts normalised text into words, which no token crosses.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings.hpp"

namespace serrate::text {

// A word is never empty, and lives only during the call.
using OnWord = std::function<void(std::string_view)>;

// A byte-level vocabulary has a printable character for each byte.
std::string spell_bytes(std::string_view word);
// The reverse. Empty for a token with any other character.
std::string unspell_bytes(std::string_view token);

class PreTokenizer {
 public:
  // `starts_text`: the part is at the very start of the caller's text.
  using Stage = std::function<void(std::string_view part, bool starts_text, const OnWord& on_word)>;

  PreTokenizer(const Setting& setting, bool has_normalizer);

  void operator()(std::string_view part, bool starts_text, const OnWord& on_word) const;

  // The words still need spell_bytes(), which one that is cached can skip.
  bool leaves_bytes() const { return leaves_bytes_; }
  // The words still need for_each_gpt2_word(), which is quicker in one loop with what reads them.
  bool leaves_gpt2_split() const { return leaves_gpt2_split_; }

 private:
  bool leaves_bytes_ = false, leaves_gpt2_split_ = false;
  std::vector<Stage> stages_;
};

}  // namespace serrate::text
