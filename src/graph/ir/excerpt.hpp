#pragma once

#include <string>
#include <string_view>

#include "core/utf8.hpp"

namespace serrate::graph {

// A file gives a name or a size once, but nodes, dumps and reports repeat it for each use. So they keep only this much.
inline constexpr size_t kMostExcerptBytes = 512;

inline std::string excerpt(std::string_view text) {
  if (text.size() <= kMostExcerptBytes) return std::string(text);
  return std::string(text.substr(0, utf8_prefix_bytes(text.substr(0, kMostExcerptBytes)))).append("...");
}

}  // namespace serrate::graph
