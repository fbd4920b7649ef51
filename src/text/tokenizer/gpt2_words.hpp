// Cuts text as GPT-2's pattern does: '(s|t|m|d|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
// A loop over characters would mispredict a branch at each word's end, so this works on a bit for each of 64 bytes.
#pragma once

#include "text/tokenizer/bytes.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {

// The places, as bits, of the words that surely end within 64 bytes. `window` starts a word, has `size` bytes of text,
// and then zeros. 67 bytes may be read.
uint64_t gpt2_word_ends(const char* window, size_t size);

// Calls visit(word, padded) until it gives false. For a word of under 16 bytes, `padded` has the word and more, 16
// bytes in all.
template <class Visit>
void for_each_gpt2_word(std::string_view text, const Visit& visit) {
  for (size_t at = 0, begin = 0; at < text.size();) {
    const char* window = text.data() + at;
    const size_t rest = text.size() - at;
    char tail[80];
    if (rest < sizeof tail) {
      std::memset(tail, 0, sizeof tail);
      window = static_cast<char*>(std::memcpy(tail, window, rest));
    }
    uint64_t ends = gpt2_word_ends(window, rest);
    if (ends == 0) {
      // The rest of a long word ends where it would as a word of its own.
      for (at += 56; !starts_character(text[at]);) --at;
      continue;
    }
    for (size_t place = 0; ends != 0; ends &= ends - 1) {
      const char* const padded = window + place;
      place = std::countr_zero(ends);
      if (!visit(std::string_view(text.data() + begin, at + place - begin), padded)) return;
      begin = at + place;
    }
    at = begin;
  }
}

}  // namespace serrate::text
