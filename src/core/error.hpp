#pragma once

#include <stdexcept>
#include <string>

#include "serrate/core.h"

namespace serrate {

// Thrown inside the library and turned into a serrate_error at the boundary.
class Error : public std::runtime_error {
 public:
  Error(int32_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  int32_t code() const { return code_; }

 private:
  int32_t code_;
};

}  // namespace serrate
