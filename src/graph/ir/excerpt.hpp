// Keeps dumps, reports and errors short, whatever the names and the count of nodes.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/text.hpp"
#include "core/utf8.hpp"

namespace serrate::graph {

// A file gives a name or a size once, but nodes, dumps and reports repeat it for each use. So they keep only this much.
inline constexpr size_t kMostExcerptBytes = 512;
// How many nodes are named for one cause.
inline constexpr size_t kMostNamed = 5;

// The start of a name, escaped.
inline std::string excerpt(std::string_view text) {
  if (text.size() <= kMostExcerptBytes) return escaped(text);
  return escaped(text.substr(0, utf8_prefix_bytes(text.substr(0, kMostExcerptBytes)))).append("...");
}

// The remarks as indented, escaped lines, each with its newline. Those that differ only in their 'quoted names' have
// one cause: the first few stand, and the rest are counted. So is all that follows the first few thousand bytes.
std::string abridged(std::span<const std::string> remarks);

}  // namespace serrate::graph
