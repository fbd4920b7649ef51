#pragma once

#include <cstdint>

namespace serrate::cuda {

// Hopper's encoded L2 policies, for a load's cache hint.
enum class Eviction : uint64_t {
  kNormal = 0x1000000000000000,
  kFirst = 0x12F0000000000000,
  kLast = 0x14F0000000000000
};

}  // namespace serrate::cuda
