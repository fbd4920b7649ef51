#pragma once

#include <chrono>

namespace serrate::cpu {

// Returns whether `condition` came true within `limit`.
template <class Condition>
bool spin_until(std::chrono::nanoseconds limit, const Condition& condition) {
  for (const auto end = std::chrono::steady_clock::now() + limit; std::chrono::steady_clock::now() < end;) {
    for (int round = 0; round < 8; ++round) {
      if (condition()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();  // Leaves the core to its other hardware thread.
#endif
    }
  }
  return false;
}

}  // namespace serrate::cpu
