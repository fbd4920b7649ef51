// What a tokenizer file searches text for: a string, or a regular expression in Oniguruma's syntax.
#pragma once

#include <functional>
#include <string_view>

#include "core/settings.hpp"

namespace serrate::text {

using OnMatch = std::function<void(size_t begin, size_t end)>;
// Reports each match, from left to right. Many threads may call one.
using Pattern = std::function<void(std::string_view text, const OnMatch& on_match)>;

// From {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const Setting& setting);

// For an expression of this library's own, in PCRE2's syntax.
Pattern own_pattern(std::string_view expression);

}  // namespace serrate::text
