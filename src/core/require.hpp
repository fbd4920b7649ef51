// Checks that format their message only when they fail.
#pragma once

#include <fmt/core.h>

#include "core/error.hpp"

namespace serrate {

[[noreturn]] void throw_formatted(int32_t code, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(int32_t code, fmt::format_string<const Args&...> format, const Args&... arguments) {
  throw_formatted(code, format, fmt::make_format_args(arguments...));
}

template <class... Args>
void require(bool holds, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (!holds) [[unlikely]] {
    fail(SERRATE_ERROR_INVALID_ARGUMENT, format, arguments...);
  }
}

template <class... Args>
void require_supported(bool holds, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (!holds) [[unlikely]] {
    fail(SERRATE_ERROR_UNSUPPORTED, format, arguments...);
  }
}

}  // namespace serrate
