// Characters as the tokenizers package classes them. All text here is valid UTF-8.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/text.hpp"
#include "text/tokenizer/bytes.hpp"

namespace serrate::text {

// A caller's text may have this many bytes, and normalising may make it 16 times as long.
inline constexpr size_t kMostTextBytes = size_t{16} << 20;
void require_normalized_size(size_t bytes);

enum Property : uint16_t {
  kControl = 1,  // What BERT's normaliser drops.
  kPunctuation = 2,
  kNonspacingMark = 4,
  kMark = 8,
  kNumeric = 16,
  kNormalizes = 32,  // It decomposes, is reordered, or composes with another.
  kExtendsGrapheme = 64,
  kWhitespace = 128,
  kLetter = 256,  // These two are a pattern's \p{L} and \p{N}.
  kNumber = 512,
  kHasLowercase = 1024,
};

// The categories of the characters that Unicode 14 lacks. kN is the numbers that are not kNd.
enum class NewCategory { kLu = 1, kLl, kLm, kLo, kM, kNd, kN, kP, kS };
void for_each_new_range(NewCategory least, NewCategory most,
                        const std::function<void(char32_t first, char32_t last)>& visit);

extern const std::array<uint16_t, 0x10000> kFirstPlaneProperties;
uint16_t search_properties(char32_t point);

inline uint16_t properties_of(char32_t point) {
  return point < kFirstPlaneProperties.size() ? kFirstPlaneProperties[point] : search_properties(point);
}
inline bool has(char32_t point, Property property) { return (properties_of(point) & property) != 0; }

inline bool is_ascii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }
inline bool is_ascii(std::string_view text) {
  if (text.size() < sizeof(Bytes)) return std::ranges::all_of(text, [](char byte) { return is_ascii(byte); });
  auto all = load_as<Bytes>(text.data() + text.size() - sizeof(Bytes));
  for (size_t at = 0; at + sizeof(Bytes) < text.size(); at += sizeof(Bytes)) all |= load_as<Bytes>(text.data() + at);
  return bits_of(all >= 0x80) == 0;
}

inline bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }
inline size_t character_bytes(char first) { return std::max(std::countl_one(static_cast<uint8_t>(first)), 1); }

// Reads the character at `at`, and moves past it.
inline char32_t next_point(std::string_view text, size_t& at) {
  if (is_ascii(text[at])) return text[at++];
  const std::string_view character(text.data() + at, character_bytes(text[at]));
  at += character.size();
  return escaping::code_point(character);
}

// The last character of text that is not empty.
inline std::string_view last_character(std::string_view text) {
  size_t at = text.size() - 1;
  while (!starts_character(text[at])) --at;
  return text.substr(at);
}

void append(std::string& text, char32_t point);
// For a character that has kHasLowercase.
void append_lowercase(std::string& text, char32_t point);

// The bytes of whitespace at each end.
size_t leading_whitespace(std::string_view text);
size_t trailing_whitespace(std::string_view text);

// NFC, NFD, NFKC or NFKD.
void normalize_unicode(std::string& text, bool composes, bool is_compatible);

// Where the grapheme that starts at `at` ends.
size_t grapheme_end(std::string_view text, size_t at);

}  // namespace serrate::text
