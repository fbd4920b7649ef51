#include "core/require.hpp"

#include "core/text.hpp"

namespace serrate {

// A message may quote a name or a path. Its cause stands at its start or at its end.
void throw_formatted(int32_t code, fmt::string_view format, fmt::format_args arguments) {
  constexpr size_t kMostBytes = 2048;
  throw Error(code, shortened(fmt::vformat(format, arguments), kMostBytes));
}

}  // namespace serrate
