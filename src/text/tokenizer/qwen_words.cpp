#include "text/tokenizer/qwen_words.hpp"

#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

// Between these stands \p{N} or \p{N}{1,3}.
constexpr std::string_view kBeforeDigits = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|)";
constexpr std::string_view kAfterDigits = R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr int kOtherKind = 0, kNoKind = -1;

// Reads the character at `at`, and moves past it.
inline int next_kind(std::string_view text, size_t& at) {
  return at < text.size() ? properties_of(next_point(text, at)) & (kLetter | kNumber | kWhitespace) : kNoKind;
}

inline size_t end_of_kind(std::string_view text, size_t at, int kind, size_t most = SIZE_MAX) {
  for (size_t next = at; most > 0 && next_kind(text, next) == kind; --most) at = next;
  return at;
}

size_t qwen_word_end(std::string_view text, size_t at, size_t most_digits) {
  if (text[at] == '\'') {
    const auto is_same = [](char given, char lower) { return given == lower || given == lower - ('a' - 'A'); };
    for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"}) {
      if (std::ranges::equal(text.substr(at + 1, ending.size()), ending, is_same)) return at + 1 + ending.size();
    }
    if (text.substr(at).starts_with("'\u017F")) return at + 3;  // The long s.
  }
  const auto is_line_end = [&](size_t place) { return text[place] == '\r' || text[place] == '\n'; };
  size_t end = at;
  const int first = next_kind(text, end);
  if (first == kNumber) return end_of_kind(text, end, kNumber, most_digits - 1);
  size_t ahead = end;
  const int second = next_kind(text, ahead);
  if (first == kLetter || (second == kLetter && !is_line_end(at))) {
    const auto is_other = [](const char* bytes) { return ~is_between(load_as<Bytes>(bytes) | 0x20, 'a', 'z'); };
    return end_of_kind(text, skip_unflagged(text, end, 0, is_other), kLetter);
  }
  if (first == kOtherKind || (second == kOtherKind && text[at] == ' ')) {
    for (end = end_of_kind(text, end, kOtherKind); end < text.size() && is_line_end(end);) ++end;
    return end;
  }
  // Whitespace ends with its last line, or else leaves its last character to the next word.
  end = end_of_kind(text, end, kWhitespace);
  for (size_t place = end; place > at; --place) {
    if (is_line_end(place - 1)) return place;
  }
  const size_t last = end - last_character(text.substr(0, end)).size();
  return end < text.size() && last > at ? last : end;
}

}  // namespace

PreTokenizer::Stage split_as_qwen(std::string_view expression) {
  const auto has_digits = [&](const char* digits) {
    return expression == std::string(kBeforeDigits).append(digits).append(kAfterDigits);
  };
  const size_t most_digits = has_digits(R"(\p{N})") ? 1 : has_digits(R"(\p{N}{1,3})") ? 3 : 0;
  if (most_digits == 0) return nullptr;
  return [=](std::string_view text, bool, const OnWord& on_word) {
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      end = qwen_word_end(text, begin, most_digits);
      on_word(text.substr(begin, end - begin));
    }
  };
}

}  // namespace serrate::text
