// serrate info: the version, the driver, and the code path of each device.
#include <fmt/core.h>

#include "commands.hpp"

namespace serrate::cli {
namespace {

constexpr double kGibibyte = 1024.0 * 1024.0 * 1024.0;

std::string cuda_version(int32_t version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::string driver_status(const serrate_cuda_info& cuda) {
  if (cuda.required_driver_version == 0) return "not used: this library was built without CUDA";
  const std::string required = cuda_version(cuda.required_driver_version);
  if (cuda.driver_version == 0) return fmt::format("none found; a GPU needs one for CUDA {} or later", required);
  const bool new_enough = cuda.driver_version >= cuda.required_driver_version;
  return fmt::format("CUDA {}, {} (needs {} or later){}", cuda_version(cuda.driver_version),
                     new_enough ? "new enough" : "too old", required,
                     new_enough && cuda.device_count == 0 ? ", but no GPU is visible" : "");
}

// The error of opening it says what the card is, and after a semicolon why it is refused.
std::string why_unusable(const serrate_device_info& info) {
  try {
    open_context(info.device_type, info.device_index);
  } catch (const std::runtime_error& error) {
    const std::string message = error.what();
    if (const size_t semicolon = message.find("; "); semicolon != std::string::npos)
      return message.substr(semicolon + 2);
    throw;
  }
  throw std::logic_error("a device without a path was opened");
}

std::string path_name(const serrate_device_info& info) {
  switch (info.path) {
    case SERRATE_PATH_CPU:
      return "cpu";
    case SERRATE_PATH_PORTABLE:
      return "portable";
    case SERRATE_PATH_HOPPER:
      return "hopper";
    default:
      return fmt::format("none ({})", why_unusable(info));
  }
}

// Returns whether the device can be used.
bool print_device(const std::string& label, int32_t device_type, int32_t device_index) {
  serrate_device_info info{};
  info.struct_size = sizeof info;
  check(serrate_device_describe(device_type, device_index, &info));
  const std::string processors =
      device_type == SERRATE_DEVICE_CPU
          ? fmt::format("{} thread{}", info.processors, info.processors == 1 ? "" : "s")
          : fmt::format("compute capability {}.{}, {} multiprocessors", info.compute_capability / 10,
                        info.compute_capability % 10, info.processors);
  fmt::print("{:<8} {}, {}, {:.1f} GiB; path: {}\n", label, info.name, processors,
             static_cast<double>(info.memory_bytes) / kGibibyte, path_name(info));
  return info.path != SERRATE_PATH_NONE;
}

void print_info() {
  serrate_cuda_info cuda{};
  cuda.struct_size = sizeof cuda;
  check(serrate_cuda_describe(&cuda));
  fmt::print("{}\ndriver   {}\n", version_line(), driver_status(cuda));
  print_device("cpu", SERRATE_DEVICE_CPU, 0);
  // Not asked of a default context, whose start takes memory on a GPU that may be full.
  std::string default_device = "cpu";
  for (int32_t index = 0; index < cuda.device_count; ++index) {
    const std::string label = fmt::format("cuda:{}", index);
    if (print_device(label, SERRATE_DEVICE_CUDA, index) && default_device == "cpu") default_device = label;
  }
  fmt::print("default  {}\n", default_device);
}

}  // namespace

void add_info_command(CLI::App& app) {
  app.add_subcommand("info", "Print the version, the driver's state, and each device with its code path")
      ->callback(print_info);
}

}  // namespace serrate::cli
