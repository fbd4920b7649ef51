// Highway's own detection lives in libhwy, which this library must not need.
#include "cpu/simd/instruction_set.hpp"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "core/require.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace serrate::cpu {
namespace {

struct Names {
  InstructionSet set;
  std::string_view setting;
  const char* shown;
};

// This architecture's sets, the best first.
constexpr Names kSets[] = {
#ifdef __x86_64__
    {InstructionSet::kAvx512, "avx512", "AVX-512"},
    {InstructionSet::kAvx2, "avx2", "AVX2"},
    {InstructionSet::kBaseline, "baseline", "baseline"},
#elif defined(__aarch64__)
    {InstructionSet::kDotProduct, "dotprod", "NEON+dotprod"},
    {InstructionSet::kBaseline, "baseline", "NEON"},
#else
    {InstructionSet::kBaseline, "baseline", "baseline"},
#endif
};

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
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) return InstructionSet::kDotProduct;
#endif
  return InstructionSet::kBaseline;
}

InstructionSet best_allowed() {
  const char* setting = std::getenv("SERRATE_CPU_ISA");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view name = setting == nullptr ? "" : setting;
  std::string known;
  for (const Names& names : kSets) {
    if (name.empty() || name == names.setting) return names.set;
    if (!known.empty()) known += names.set == InstructionSet::kBaseline ? " or " : ", ";
    known += names.setting;
  }
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "SERRATE_CPU_ISA is '{}'; it must be {}", name, known);
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet chosen = std::min(best_supported(), best_allowed());
  return chosen;
}

const char* name_of(InstructionSet set) { return std::ranges::find(kSets, set, &Names::set)->shown; }

}  // namespace serrate::cpu
