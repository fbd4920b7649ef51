#include "text/tokenizer/word_encoder.hpp"

#include <utility>

#include "text/tokenizer/gpt2_words.hpp"
#include "text/tokenizer/pre_tokenizer.hpp"

namespace serrate::text {

inline bool WordEncoder::enqueue(const ShortWord& word) {
  cache_.prefetch(word);
  queue_[waiting_++] = word;
  if (waiting_ < kMostWaiting) return true;
  flush();
  return !has_enough();
}

bool WordEncoder::add_long(std::string_view word) {
  flush();
  encode_now(word);
  return !has_enough();
}

void WordEncoder::add(std::string_view word) {
  if (!has_enough()) word.size() <= ShortWord::kMostBytes ? enqueue(ShortWord::of(word)) : add_long(word);
}

void WordEncoder::add_gpt2_words(std::string_view text) {
  if (has_enough()) return;
  for_each_gpt2_word(text, [this](std::string_view word, const char* padded) {
    return word.size() <= ShortWord::kMostBytes ? enqueue(ShortWord::of_padded(padded, word.size())) : add_long(word);
  });
}

void WordEncoder::flush() {
  int32_t found[kMostWaiting * WordCache::kInlineIds];
  const ShortWord* const end = queue_ + std::exchange(waiting_, 0);
  for (const ShortWord* word = queue_; word != end;) {
    int32_t* next = found;
    for (; word != end; ++word) {
      const WordCache::Entry& entry = cache_.candidate(*word);
      if (entry.key != *word || entry.count > WordCache::kInlineIds) break;
      // All three are copied, so that no branch depends on their number.
      std::memcpy(next, entry.ids, sizeof entry.ids);
      next += entry.count;
    }
    ids_.insert(ids_.end(), found, next);
    if (word != end) encode_now(word++->text());
  }
}

void WordEncoder::encode_now(std::string_view word) {
  if (has_enough()) return;
  cache_.encode(word, ids_, [&] { spells_ ? model_.encode(spell_bytes(word), ids_) : model_.encode(word, ids_); });
}

}  // namespace serrate::text
