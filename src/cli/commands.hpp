#pragma once

#include <CLI/App.hpp>
#include <memory>
#include <stdexcept>
#include <string>

#include "serrate/serrate.h"

namespace serrate::cli {

// Each subcommand has a file of its own. Its callback prints to standard output, and throws to fail.
void add_info_command(CLI::App& app);
void add_optimize_command(CLI::App& app);
void add_tune_command(CLI::App& app);

// Throws the message of a failed call.
inline void check(serrate_error* error) {
  const std::unique_ptr<serrate_error, decltype(&serrate_error_destroy)> owned(error, serrate_error_destroy);
  if (owned) throw std::runtime_error(serrate_error_message(error));
}

// "serrate 1.0.0", for the library that is loaded.
inline std::string version_line() {
  const int32_t version = serrate_version();
  return "serrate " + std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

}  // namespace serrate::cli
