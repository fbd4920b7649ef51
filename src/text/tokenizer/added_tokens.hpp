// Tokens that are found in the text itself, before it is cut into words.
#pragma once

#include <array>
#include <functional>
#include <vector>

#include "text/tokenizer/bytes.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/subword_model.hpp"

namespace serrate::text {

class AddedTokens {
 public:
  // Takes those of the list that are sought in normalised text, or else those that are sought in the caller's.
  AddedTokens(const Setting& list, const Vocabulary& vocabulary, const Normalizer& normalizer, bool are_normalized);

  // Appends the tokens that it finds to `ids`, and in order with that calls on_part() with the text between them.
  void split(std::string_view text, Ids& ids, const std::function<void(std::string_view)>& on_part) const;

 private:
  struct Token {
    int32_t id;
    bool is_whole_word, strips_left, strips_right;
  };

  // Tokens with this first byte have a second from `least` to `least + span`. Each is the same in all lanes.
  struct Opening {
    Bytes first, least, span;
  };

  void find_openings();
  // The next place where a token may start, or the text's end.
  size_t next_candidate(std::string_view text, size_t at) const;
  bool is_within_word(std::string_view before, std::string_view after) const;

  std::vector<Token> tokens_;
  Trie places_;  // In tokens_.
  // By the first two bytes. Tokens that are runs of spaces would make the first alone a poor guide.
  std::array<bool, 1 << 16> starts_token_{};
  std::vector<Opening> openings_;  // Empty if there are too many to be quicker than that table.
  Pattern word_character_;
};

}  // namespace serrate::text
