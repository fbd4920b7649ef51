// A list of characters starts and ends with a property, so that a hyphen beside it cannot make a range.
#include "text/tokenizer/pattern_syntax.hpp"

#include <fmt/core.h>

#include <map>

#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/unicode.hpp"

namespace serrate::text {
namespace {

constexpr size_t kMostPatternBytes = 4096;
constexpr const char* kOtherThanWhitespace =
    R"(\p{L}\x00-\x08\x0E-\x1F\x21-\x84\x86-\x9F\xA1-\x{167F}\x{1681}-\x{1FFF}\x{200B}-\x{2027}\x{202A}-\x{202E})"
    R"(\x{2030}-\x{205E}\x{2060}-\x{2FFF}\x{3001}-\x{10FFFF}\p{L})";

// PCRE2 may know no more than Unicode 14, so a category lists its newer characters. Empty for one that we do not take.
std::string characters_of(std::string_view category) {
  using enum NewCategory;
  static const std::map<std::string_view, std::pair<NewCategory, NewCategory>> newer{
      {"L", {kLu, kLo}}, {"Lu", {kLu, kLu}}, {"Ll", {kLl, kLl}}, {"Lm", {kLm, kLm}}, {"Lo", {kLo, kLo}},
      {"M", {kM, kM}},   {"N", {kNd, kN}},   {"Nd", {kNd, kNd}}, {"P", {kP, kP}},    {"S", {kS, kS}}};
  std::string property = fmt::format("\\p{{{}}}", category);
  if (category == "Lt" || category == "Z" || category == "Zs") return property;
  const auto found = newer.find(category);
  if (found == newer.end()) return "";
  std::string list = property;
  for_each_new_range(found->second.first, found->second.second, [&](char32_t first, char32_t last) {
    list += fmt::format("\\x{{{:X}}}-\\x{{{:X}}}", uint32_t{first}, uint32_t{last});
  });
  return list + property;
}

// Cuts a pattern into escapes, the starts of groups, counts, whole classes and single characters.
constexpr std::string_view kEscape = R"(\\[pP]\{\w*\}|\\x\{[[:xdigit:]]+\}|\\x[0-7][[:xdigit:]]|\\u[[:xdigit:]]{4})";
constexpr std::string_view kOutsideClass =
    R"(\(\?i:(?:[A-Za-z'|]|\[[A-Za-z]+\])*\)|\(\?<[=!]|\([?*].?|\{\d+,?\d*\}[?+]?|\[(?:\\[\s\S]|[^\]\\])*\])";

// Oniguruma also lets these match a ligature or a sharp s.
bool folds_to_one_letter(std::string_view group) {
  std::string lower;
  for (const char letter : group) lower += static_cast<char>(letter | 0x20);
  return std::ranges::any_of(std::array{"ss", "st", "ff", "fi", "fl"},
                             [&](const char* pair) { return lower.find(pair) != std::string::npos; });
}

// Empty for an escape that we do not take.
std::string translate_escape(std::string_view part, bool is_in_class) {
  if (part.size() == 1) return "";
  const char letter = part[1];
  if (letter == 'S' && is_in_class) return kOtherThanWhitespace;
  std::string list;
  if (letter == 's' || letter == 'S') list = kWhitespaceCharacters;
  if (letter == 'd' || letter == 'D') list = characters_of("Nd");
  if ((letter == 'p' || letter == 'P') && part.size() > 2) list = characters_of(part.substr(3, part.size() - 4));
  if (!list.empty()) {
    const bool is_negated = letter < 'a';
    return !is_in_class ? fmt::format("[{}{}]", is_negated ? "^" : "", list) : is_negated ? "" : list;
  }
  if (letter == 'u' && part.size() > 2) return fmt::format("\\x{{{}}}", part.substr(2));
  const bool is_literal = is_ascii(letter) && !has(letter, kLetter) && !has(letter, kNumber);
  const bool passes = is_literal || (letter == 'x' && part.size() > 2) ||
                      std::string_view(is_in_class ? "rntf" : "rntfAz").find(letter) != std::string_view::npos;
  return std::string(passes ? part : "");
}

bool passes_outside_class(std::string_view part) {
  if (part.starts_with("(?i:")) return !folds_to_one_letter(part);
  if (part.starts_with("(*")) return false;
  if (part.starts_with("(?")) return std::string_view(":=!>").find(part.back()) != std::string_view::npos;
  // In Oniguruma {n}? is optional, and {n,m}+ repeats.
  if (part[0] == '{') return part.back() == '}' || (part.back() == '?' && part.find(',') != std::string_view::npos);
  return part != "[";
}

}  // namespace

std::string translate_pattern(const Setting& setting) {
  // BLOOM's has a class within a class, which Oniguruma reads as their union.
  const bool is_blooms = setting.text() == R"( ?[^(\s|[.,!?…。，、।۔،])]+)";
  const std::string_view pattern = is_blooms ? R"( ?[^(\s|.,!?…。，、।۔،)]+)" : std::string_view(setting.text());
  if (pattern.size() > kMostPatternBytes) setting.refuse(fmt::format("has over {} bytes", kMostPatternBytes));
  static const Pattern parts = own_pattern(fmt::format(R"({}|{}|\\?[\s\S])", kEscape, kOutsideClass));
  static const Pattern class_parts = own_pattern(fmt::format(R"({}|&&|\\?[\s\S])", kEscape));
  std::string result;
  const auto add = [&](std::string_view part, bool passes, bool is_in_class) {
    const std::string translated =
        part[0] == '\\' ? translate_escape(part, is_in_class) : std::string(passes ? part : "");
    if (translated.empty()) setting.refuse(fmt::format("has '{}', which serrate does not take in a pattern", part));
    result += translated;
  };
  parts(pattern, [&](size_t begin, size_t end) {
    const std::string_view part = pattern.substr(begin, end - begin);
    if (part[0] != '[' || part.size() == 1) return add(part, passes_outside_class(part), false);
    // A class within a class, and a bracket as its first character, read differently.
    if (part == "[]" || part == "[^]") add(part, false, false);
    result += '[';
    class_parts(part.substr(1), [&](size_t first, size_t last) {
      const std::string_view item = part.substr(1 + first, last - first);
      add(item, item != "[" && item != "&&", true);
    });
  });
  return result;
}

std::string word_characters() {
  return characters_of("L") + characters_of("M") + characters_of("Nd") + R"(\x{200C}\x{200D}\p{Alphabetic}\p{Pc})";
}

}  // namespace serrate::text
