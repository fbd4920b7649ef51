#pragma once

#include <string>

#include "core/require.hpp"

namespace serrate {

// Refuses a tensor's strides or alignment. It keeps the tensor's name apart, so that a caller can copy that one.
class LayoutError : public Error {
 public:
  LayoutError(int32_t code, const char* tensor, const std::string& complaint)
      : Error(code, fmt::format("{} {}", tensor, complaint)), tensor_(tensor) {}
  const std::string& tensor() const { return tensor_; }

 private:
  std::string tensor_;
};

// The message is the tensor's name and then the formatted text.
template <class... Args>
void require_layout(bool holds, const char* tensor, fmt::format_string<const Args&...> format,
                    const Args&... arguments) {
  if (!holds) [[unlikely]] {
    throw LayoutError(SERRATE_ERROR_UNSUPPORTED, tensor, fmt::format(format, arguments...));
  }
}

}  // namespace serrate
