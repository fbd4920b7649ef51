// Text that reaches a caller must be UTF-8, as strictly as Python, Java and Go read it.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace serrate {

// The bytes of the first character of `text`, which is not empty. 0 if it is cut short, spelt longer than it need be, a
// surrogate, or beyond Unicode.
inline size_t utf8_character_bytes(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  const auto bytes = static_cast<size_t>(std::countl_one(first));
  if (bytes == 0) return 1;
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return 0;
  uint32_t point = first & 0x7FU >> bytes;
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return 0;
    point = point << 6 | (next & 0x3F);
  }
  constexpr uint32_t kLeast[] = {0x80, 0x800, 0x10000};
  return point >= kLeast[bytes - 2] && point <= 0x10FFFF && (point < 0xD800 || point > 0xDFFF) ? bytes : 0;
}

// The bytes of the longest start of `text` that is UTF-8.
inline size_t utf8_prefix_bytes(std::string_view text) {
  size_t valid = 0;
  while (valid < text.size()) {
    const size_t bytes = utf8_character_bytes(text.substr(valid));
    if (bytes == 0) break;
    valid += bytes;
  }
  return valid;
}

}  // namespace serrate
