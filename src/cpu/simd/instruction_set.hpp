#pragma once

#include <cstdint>

namespace serrate::cpu {

// Each architecture's sets are in rising order. On aarch64 the baseline is NEON, and kDotProduct adds sdot to it.
enum class InstructionSet { kBaseline, kAvx2, kAvx512, kDotProduct };

// Floats in the widest vector of any instruction set.
inline constexpr int64_t kMaxLanes = 16;

// The best that this processor has, capped by the environment variable SERRATE_CPU_ISA, which is read once.
// Throws if that holds an unknown name; no CPU context can then be made, so a kernel never sees the exception.
InstructionSet instruction_set();

const char* name_of(InstructionSet set);

}  // namespace serrate::cpu
