#include "text/tokenizer/word_cache.hpp"

namespace serrate::text {
namespace {

constexpr size_t kMostSpilt = 1 << 18;

bool is_short(const ShortWord& key) { return !key.text().empty(); }
bool spills(const WordCache::Entry& entry) { return !is_short(entry.key) || entry.count > WordCache::kInlineIds; }

}  // namespace

WordCache::WordCache(const SubwordModel& model) {
  // The commonest go in last, so that they stay.
  for (auto whole = model.whole_words.rbegin(); whole != model.whole_words.rend(); ++whole)
    remember(whole->word, whole->word.text(), {&whole->id, 1});
}

// A long word's key is a hash, and a length where no short word has it.
ShortWord WordCache::key_of(std::string_view word) {
  if (word.size() <= ShortWord::kMostBytes) return ShortWord::of(word);
  uint64_t hash = 0;
  for (size_t at = 0; at < word.size(); at += sizeof(ShortWord))
    hash = load_as<ShortWord>(word.data() + std::min(at, word.size() - sizeof(ShortWord))).hash(hash);
  return {hash, word.size()};
}

bool WordCache::recall(const ShortWord& key, std::string_view word, Ids& ids) const {
  const Entry& entry = candidate(key);
  if (entry.key != key) return false;
  const int32_t* const known = spills(entry) ? spilt_.data() + entry.ids[0] : entry.ids;
  if (!is_short(key) && std::memcmp(known + entry.count, word.data(), word.size()) != 0) return false;
  ids.insert(ids.end(), known, known + entry.count);
  return true;
}

void WordCache::remember(const ShortWord& key, std::string_view word, std::span<const int32_t> ids) {
  Entry entry{key, {}, static_cast<uint32_t>(ids.size())};
  int32_t* kept = entry.ids;
  if (spills(entry)) {
    const size_t size = ids.size() + (word.size() + 3) / sizeof(int32_t);
    if (size > 2 * kMostWordBytes) return;
    if (spilt_.size() + size > kMostSpilt) {
      for (Set& set : sets_) std::ranges::replace_if(set.places, spills, Entry{});
      spilt_.clear();
    }
    spilt_.reserve(kMostSpilt);
    entry.ids[0] = static_cast<int32_t>(spilt_.size());
    spilt_.resize(spilt_.size() + size);
    kept = &spilt_[entry.ids[0]];
    std::memcpy(kept + ids.size(), word.data(), word.size());
  }
  for (const int32_t id : ids) *kept++ = id;
  Entry* const places = sets_[set_of(key)].places;
  places[1] = places[0];
  places[0] = entry;
}

}  // namespace serrate::text
