// From Oniguruma's syntax to PCRE2's. Only what is known to mean the same in both gets through.
#pragma once

#include <string>

#include "core/settings.hpp"

namespace serrate::text {

std::string translate_pattern(const Setting& setting);

// These two are for use within brackets.
std::string word_characters();
inline constexpr const char* kWhitespaceCharacters = R"(\p{Z}\t-\r\x{85}\p{Z})";

}  // namespace serrate::text
