// Turns a word into ids: WordPiece, BPE or Unigram.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <vector>

#include "core/settings.hpp"
#include "text/tokenizer/short_word.hpp"
#include "text/tokenizer/trie.hpp"

namespace serrate::text {

using Ids = std::vector<int32_t>;

// Bounds the search from each place in a word.
inline constexpr size_t kMostTokenBytes = 1024;

class Vocabulary : public Trie {
 public:
  // From an object of ids, or a list of pairs that start with the token.
  explicit Vocabulary(const Setting& setting);

  int32_t size() const { return size_; }
  // `token` is the text of `setting`, or made from it.
  int32_t id_of(std::string_view token, const Setting& setting) const;
  // Appends the tokens <0x00> to <0xFF> for the bytes of `text`, if it has them all.
  bool append_bytes(std::string_view text, Ids& ids) const;

 private:
  explicit Vocabulary(const std::vector<Entry>& entries);

  int32_t size_;
  std::array<int32_t, 256> of_bytes_{};
};

struct WholeWord {
  ShortWord word;
  int32_t id;
};

class SubwordModel {
 public:
  // `are_bytes`: its words are bytes, which the vocabulary spells as spell_bytes() does.
  static std::unique_ptr<SubwordModel> read(const Setting& setting, bool are_bytes);

  explicit SubwordModel(const Setting& setting) : vocabulary(setting["vocab"]) {}
  virtual ~SubwordModel() = default;

  // Appends the ids of a word that is not empty.
  virtual void encode(std::string_view word, Ids& ids) const = 0;
  // A hint that each thread is about to encode this much text.
  virtual void prepare_for(size_t /*text_bytes*/) const {}
  // encode() takes such bytes as they are.
  virtual bool takes_bytes() const { return false; }

  const Vocabulary vocabulary;
  // Some words that encode() turns into one token, the commonest first.
  std::vector<WholeWord> whole_words;
};

std::unique_ptr<SubwordModel> read_wordpiece(const Setting& setting);
std::unique_ptr<SubwordModel> read_bpe(const Setting& setting, bool are_bytes);
std::unique_ptr<SubwordModel> read_unigram(const Setting& setting);

}  // namespace serrate::text
