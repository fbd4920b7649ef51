// Users' text, such as a name or a path, within text of ours.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "core/utf8.hpp"

namespace serrate {
namespace escaping {

struct Range {
  uint32_t first, last;
};

// The joiners U+200C and U+200D stay, since Persian, Indic scripts and emoji are spelt with them.
inline constexpr Range kEscaped[] = {
    {0x00, 0x1F},        // Controls.
    {0x7F, 0x9F},        // More controls.
    {0x061C, 0x061C},    // The Arabic letter mark.
    {0x200B, 0x200B},    // The space of no width.
    {0x200E, 0x200F},    // Marks of direction.
    {0x2028, 0x202E},    // Line and paragraph separators, embeddings and overrides.
    {0x2060, 0x206F},    // Invisible operators and isolates.
    {0xFEFF, 0xFEFF},    // The byte order mark.
    {0xFFF9, 0xFFFB},    // Annotations.
    {0xFFFE, 0xFFFF},    // Not allowed in XML, and so in a drawing.
    {0xE0000, 0xE007F},  // Tags.
};

inline uint32_t code_point(std::string_view character) {
  uint32_t point = static_cast<uint8_t>(character[0]) & (character.size() == 1 ? 0x7FU : 0x7FU >> character.size());
  for (const char next : character.substr(1)) point = point << 6 | (next & 0x3F);
  return point;
}

inline std::string escape_of(uint32_t point) {
  if (point == '\n') return "\\n";
  if (point == '\r') return "\\r";
  if (point == '\t') return "\\t";
  if (point < 0x80) return fmt::format("\\x{:02x}", point);
  return point <= 0xFFFF ? fmt::format("\\u{:04x}", point) : fmt::format("\\U{:08x}", point);
}

}  // namespace escaping

// UTF-8 that shows as one line and as what it is. Control characters, line separators, and the invisible characters
// that reorder or hide text become \n, \x1b or \u202e; a byte that is not UTF-8 becomes \xff. Backslashes stay, so
// escaping twice changes nothing. fail() and require() do this to every message.
inline std::string escaped(std::string_view text) {
  using namespace escaping;
  std::string result;
  while (true) {
    const auto plain = std::ranges::find_if(text, [](char letter) { return letter < ' ' || letter > '~'; });
    result.append(text.begin(), plain);
    text.remove_prefix(plain - text.begin());
    if (text.empty()) return result;
    const std::string_view character = text.substr(0, utf8_character_bytes(text));
    if (character.empty()) {
      result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    } else {
      const uint32_t point = code_point(character);
      const auto holds = [=](const Range& range) { return point >= range.first && point <= range.last; };
      result += std::ranges::any_of(kEscaped, holds) ? escape_of(point) : std::string(character);
    }
    text.remove_prefix(std::max<size_t>(character.size(), 1));
  }
}

// Escaped text of at most about `most_bytes`: its start and its end, with "..." for the rest.
inline std::string shortened(std::string_view text, size_t most_bytes) {
  std::string result = escaped(text);
  if (result.size() <= most_bytes) return result;
  const auto character_at = [&](size_t place) {
    while ((result[place] & 0xC0) == 0x80) --place;
    return place;
  };
  const size_t first = character_at(most_bytes / 2), end = character_at(result.size() - most_bytes / 2);
  return result.replace(first, end - first, "...");
}

}  // namespace serrate
