#pragma once

#include <CLI/App.hpp>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

#include "serrate/serrate.h"

namespace serrate::cli {

// Each subcommand has a file of its own. Its callback prints to standard output, and throws to fail.
void add_embed_command(CLI::App& app);
void add_info_command(CLI::App& app);
void add_optimize_command(CLI::App& app);
void add_tune_command(CLI::App& app);

// Throws the message of a failed call.
inline void check(serrate_error* error) {
  const std::unique_ptr<serrate_error, decltype(&serrate_error_destroy)> owned(error, serrate_error_destroy);
  if (owned) throw std::runtime_error(serrate_error_message(error));
}

using OwnedContext = std::unique_ptr<serrate_context, decltype(&serrate_context_destroy)>;

inline OwnedContext open_context(int32_t device_type, int32_t device_index, bool is_portable = false) {
  const serrate_context_options options{sizeof options, device_type, device_index, 0, is_portable ? 1 : 0};
  serrate_context* context = nullptr;
  check(serrate_context_create(&options, &context));
  return {context, serrate_context_destroy};
}

inline OwnedContext open_device(const std::string& device) {
  if (device == "cpu") return open_context(SERRATE_DEVICE_CPU, 0);
  if (device == "cuda") return open_context(SERRATE_DEVICE_CUDA, 0);
  if (device.starts_with("cuda:") && device.size() > 5 && device.size() < 10 &&
      device.find_first_not_of("0123456789", 5) == std::string::npos) {
    return open_context(SERRATE_DEVICE_CUDA, std::stoi(device.substr(5)));
  }
  throw CLI::ValidationError("--device", device + " is not cpu, cuda or cuda:N");
}

inline const std::map<std::string, int32_t> kComputeTypes = {
    {"float32", SERRATE_DTYPE_FLOAT32}, {"float16", SERRATE_DTYPE_FLOAT16}, {"bfloat16", SERRATE_DTYPE_BFLOAT16}};

// "serrate 1.0.0", for the library that is loaded.
inline std::string version_line() {
  const int32_t version = serrate_version();
  return "serrate " + std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

}  // namespace serrate::cli
