// Which cards and drivers can run the GPU code that a build holds. It needs no CUDA header, so any build tests it.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "serrate/core.h"

namespace serrate::cuda {

// Capabilities are 10 * major + minor, and CUDA's versions are 1000 * major + 10 * minor.
struct BuiltCode {
  std::vector<int> machine_code;  // 90 brings the Hopper kernels.
  bool has_ptx;                   // For 9.0, and so for every later card.
  int toolkit;
};

struct PathChoice {
  int32_t path;
  std::string refusal = {};  // Why the path is SERRATE_PATH_NONE.
};

inline std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

// Any driver of the toolkit's major version runs its machine code, but only from 12.5 tells a stream's green context.
constexpr int least_driver(int toolkit) { return std::max(toolkit / 1000 * 1000, 12050); }

// Machine code also runs on the later minor versions, but for Jetson's 8.7 and 10.1.
constexpr bool runs_on(int built, int card) {
  return built == card || (built / 10 == card / 10 && built < card && card != 87 && card != 101);
}

// `driver` is at least least_driver().
inline PathChoice choose_path(const BuiltCode& code, int card, int driver) {
  if (card < 80) return {SERRATE_PATH_NONE, "this library needs 8.0 or later"};
  if (std::ranges::any_of(code.machine_code, [card](int built) { return runs_on(built, card); })) {
    return {card == 90 ? SERRATE_PATH_HOPPER : SERRATE_PATH_PORTABLE};
  }
  const std::string cure = fmt::format("build it with {} in SERRATE_CUDA_ARCHITECTURES", card);
  if (!code.has_ptx || card < 90) return {SERRATE_PATH_NONE, "this library has no code for that card: " + cure};
  if (driver >= code.toolkit) return {SERRATE_PATH_PORTABLE};
  return {SERRATE_PATH_NONE,
          fmt::format("this library has only PTX of CUDA {} for that card, which a driver for {} cannot compile: "
                      "update the driver, or {}",
                      version_text(code.toolkit), version_text(driver), cure)};
}

}  // namespace serrate::cuda
