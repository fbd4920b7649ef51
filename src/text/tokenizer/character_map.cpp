// SentencePiece's "precompiled" normaliser. Its bytes are the size of a double-array trie, that trie, and the
// replacements that its values point to, each ended by a zero.
#include <array>
#include <cstring>
#include <optional>

#include "core/utf8.hpp"
#include "text/tokenizer/normalizer.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

std::string from_base64(const Setting& setting) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view digits = setting.text();
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : digits.substr(0, digits.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) setting.reject("must be in base 64");
    bits = bits << 6 | value;
    if ((count += 6) >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

class CharacterMap {
 public:
  explicit CharacterMap(const Setting& setting) {
    const std::string bytes = from_base64(setting);
    uint32_t trie_bytes = 0;
    std::memcpy(&trie_bytes, bytes.data(), std::min(bytes.size(), sizeof trie_bytes));
    if (trie_bytes == 0 || trie_bytes % 4 != 0 || bytes.size() < size_t{trie_bytes} + 4) setting.reject("is cut short");
    units_.resize(trie_bytes / 4);
    std::memcpy(units_.data(), bytes.data() + 4, trie_bytes);
    replacements_ = bytes.substr(size_t{trie_bytes} + 4);
    if (utf8_prefix_bytes(replacements_) != replacements_.size()) setting.reject("has replacements that are not UTF-8");
    for (size_t letter = 0; letter < stays_.size(); ++letter) {
      stays_[letter] = letter != '\r' && !replacement(std::string(1, static_cast<char>(letter)));
    }
  }

  void operator()(std::string& source) const {
    const std::string_view text = source;
    std::string result;
    result.reserve(text.size());
    for (size_t at = 0; at < text.size();) {
      if (is_ascii(text[at]) && stays_[text[at]] && (at + 1 == text.size() || is_ascii(text[at + 1]))) {
        result += text[at++];
        continue;
      }
      // The tokenizers package looks a short grapheme up whole, and otherwise each of its characters.
      const size_t end = grapheme_end(text, at);
      if (const auto whole = end - at < 6 ? replacement(text.substr(at, end - at)) : std::nullopt) {
        result += *whole;
        at = end;
      }
      for (; at < end; at += character_bytes(text[at])) {
        const std::string_view character = text.substr(at, character_bytes(text[at]));
        require_normalized_size(result.append(replacement(character).value_or(character)).size());
      }
      require_normalized_size(result.size());
    }
    source = std::move(result);
  }

 private:
  uint32_t unit(size_t index) const { return index < units_.size() ? units_[index] : 0; }
  static uint32_t offset(uint32_t unit) { return unit >> 10 << ((unit & 1 << 9) >> 6); }

  // That of the shortest key that starts `text`.
  std::optional<std::string_view> replacement(std::string_view text) const {
    constexpr uint32_t kIsValue = 1U << 31;
    constexpr uint32_t kHasValue = 1U << 8;
    size_t node = offset(unit(0));
    for (const uint8_t byte : text) {
      const uint32_t found = unit(node ^= byte);
      if (byte == 0 || (found & (kIsValue | 0xFF)) != byte) break;
      node ^= offset(found);
      if ((found & kHasValue) == 0) continue;
      const size_t start = unit(node) & ~kIsValue;
      if (start >= replacements_.size() || !starts_character(replacements_[start])) break;
      return replacements_.c_str() + start;
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
  std::array<bool, 128> stays_{};  // If more ASCII follows.
};

}  // namespace

Normalizer::Stage read_character_map(const Setting& setting) { return CharacterMap(setting); }

}  // namespace serrate::text
