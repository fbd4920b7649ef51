#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace serrate::cli {

// A user's text as one line that shows what it is: what cannot be printed becomes \n, \x1b or \u202e.
inline std::string escaped(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace serrate::cli
