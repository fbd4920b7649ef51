// Highway's own detection lives in libhwy, which this library must not need.
#include "cpu/simd/instruction_set.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "core/require.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace serrate::cpu {
namespace {

InstructionSet best_supported() {
#ifdef __x86_64__
  unsigned int unused = 0;
  unsigned int features = 0;
  const bool has_f16c = __get_cpuid(1, &unused, &unused, &features, &unused) != 0 && (features & bit_F16C) != 0;
  const bool has_avx2 = has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (has_avx2) return has_avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#endif
  return InstructionSet::kBaseline;
}

InstructionSet best_allowed() {
  const char* setting = std::getenv("SERRATE_CPU_ISA");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view name = setting == nullptr ? "" : setting;
  if (name.empty() || name == "avx512") return InstructionSet::kAvx512;
  if (name == "avx2") return InstructionSet::kAvx2;
  require(name == "baseline", "SERRATE_CPU_ISA is '{}'; it must be avx512, avx2 or baseline", name);
  return InstructionSet::kBaseline;
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet chosen = std::min(best_supported(), best_allowed());
  return chosen;
}

const char* name_of(InstructionSet set) {
  if (set == InstructionSet::kAvx512) return "AVX-512";
  return set == InstructionSet::kAvx2 ? "AVX2" : "baseline";
}

}  // namespace serrate::cpu
