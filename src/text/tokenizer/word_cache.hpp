#pragma once

#include <span>
#include <vector>

#include "text/tokenizer/short_word.hpp"
#include "text/tokenizer/subword_model.hpp"

namespace serrate::text {

// One thread's memory of the ids of recent words. It takes 2 to 3 MiB. A word has two places, in one line of the
// processor's cache, and pushes the older one out.
class WordCache {
 public:
  static constexpr uint32_t kInlineIds = 3;

  struct Entry {
    ShortWord key;
    // If they do not fit, or the word is not short, the first is their place in spilt_. The word follows them there.
    int32_t ids[kInlineIds];
    uint32_t count;
  };

  // It starts with the model's whole words.
  explicit WordCache(const SubwordModel& model);

  void prefetch(const ShortWord& key) const { __builtin_prefetch(&sets_[set_of(key)]); }

  // The word's entry if it has one, and else another.
  const Entry& candidate(const ShortWord& key) const {
    const Entry* const places = sets_[set_of(key)].places;
    return places[places[1].key == key];
  }

  // Appends the ids of a word, from encode_anew() if it does not remember them.
  template <class Encode>
  void encode(std::string_view word, Ids& ids, const Encode& encode_anew) {
    if (word.size() > kMostWordBytes) return encode_anew();
    const ShortWord key = key_of(word);
    if (recall(key, word, ids)) return;
    const size_t first = ids.size();
    encode_anew();
    remember(key, word, std::span(ids).subspan(first));
  }

 private:
  static constexpr size_t kMostWordBytes = 256;
  static constexpr int kSetBits = 15;

  struct alignas(64) Set {
    Entry places[2];
  };

  static ShortWord key_of(std::string_view word);
  static size_t set_of(const ShortWord& key) { return key.hash() >> (64 - kSetBits); }
  bool recall(const ShortWord& key, std::string_view word, Ids& ids) const;
  void remember(const ShortWord& key, std::string_view word, std::span<const int32_t> ids);

  std::vector<Set> sets_ = std::vector<Set>(1 << kSetBits);
  Ids spilt_;
};

}  // namespace serrate::text
