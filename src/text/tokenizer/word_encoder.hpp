#pragma once

#include "text/tokenizer/word_cache.hpp"

namespace serrate::text {

// Appends the ids of words, from the cache or else the model. Short words wait in a queue, so that their lines of the
// cache are fetched side by side.
class WordEncoder {
 public:
  // `spells`: the model needs spell_bytes() of each word. Words beyond `enough` ids may be left out.
  WordEncoder(const SubwordModel& model, bool spells, WordCache& cache, size_t enough, Ids& ids)
      : model_(model), spells_(spells), cache_(cache), enough_(enough), ids_(ids) {}

  void add(std::string_view word);
  void add_gpt2_words(std::string_view text);
  // Until this is called, `ids` may lack the last words.
  void flush();

 private:
  static constexpr int kMostWaiting = 64;

  bool has_enough() const { return ids_.size() >= enough_; }
  // These two say whether more words are wanted.
  bool enqueue(const ShortWord& word);
  bool add_long(std::string_view word);
  void encode_now(std::string_view word);

  const SubwordModel& model_;
  bool spells_;
  WordCache& cache_;
  size_t enough_;
  Ids& ids_;
  int waiting_ = 0;
  ShortWord queue_[kMostWaiting];
};

}  // namespace serrate::text
