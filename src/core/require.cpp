#include "core/require.hpp"

namespace serrate {

void throw_formatted(int32_t code, fmt::string_view format, fmt::format_args arguments) {
  throw Error(code, fmt::vformat(format, arguments));
}

}  // namespace serrate
