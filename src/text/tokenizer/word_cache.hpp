#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <vector>

#include "text/tokenizer/subword_model.hpp"

namespace serrate::text {

// One thread's memory of the ids of recent words. It takes 2 MiB. A word has two places, and pushes the older one out.
class WordCache {
 public:
  // encode_anew() appends the ids of a word that it does not remember.
  template <class Encode>
  void encode(std::string_view word, Ids& ids, const Encode& encode_anew) {
    if (word.size() > sizeof(Key)) return encode_anew();
    const Key key = key_of(word);
    constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
    Entry* const places =
        &entries_[((key[0] * kOdd + key[1] + key[2] + word.size()) * kOdd + key[3]) * kOdd >> (64 - kSetBits) << 1];
    for (const Entry* entry : {places, places + 1}) {
      uint64_t differs = entry->bytes ^ word.size();
      for (size_t i = 0; i < key.size(); ++i) differs |= entry->key[i] ^ key[i];
      if (differs != 0) continue;
      for (int i = 0; i < entry->count; ++i) ids.push_back(entry->ids[i]);
      return;
    }
    const auto first = std::ssize(ids);
    encode_anew();
    const auto count = std::ssize(ids) - first;
    if (count > std::ssize(places->ids)) return;
    places[1] = places[0];
    places[0] = {key, static_cast<uint8_t>(word.size()), static_cast<uint8_t>(count), {}};
    std::copy(ids.begin() + first, ids.end(), places->ids);
  }

 private:
  static constexpr int kSetBits = 14;
  using Key = std::array<uint64_t, 4>;

  struct alignas(64) Entry {
    Key key;
    uint8_t bytes;
    uint8_t count;
    int32_t ids[7];
  };

  // With the length, it tells any two words apart. Loads that overlap cover the word with no loop and no call.
  static Key key_of(std::string_view word) {
    const size_t size = word.size();
    const auto load = [&]<class Word>(Word value, size_t at) -> uint64_t {
      std::memcpy(&value, word.data() + at, sizeof value);
      return value;
    };
    if (size < 4) return {load(uint8_t{}, 0) | load(uint8_t{}, size / 2) << 8 | load(uint8_t{}, size - 1) << 16};
    if (size < 8) return {load(uint32_t{}, 0) | load(uint32_t{}, size - 4) << 32};
    const auto at = [&](size_t place) { return load(uint64_t{}, std::min(place, size - 8)); };
    return {at(0), at(8), at(16), at(24)};
  }

  std::vector<Entry> entries_ = std::vector<Entry>(2 << kSetBits);
};

}  // namespace serrate::text
