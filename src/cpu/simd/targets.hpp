// Compiles the including file once for each instruction set. Define HWY_TARGET_INCLUDE as that file's name, then
// include this, then simd/vector_inl.hpp. There is no include guard, since each pass comes through here again.
#ifndef SERRATE_SIMD

#include <type_traits>

#include "cpu/simd/instruction_set.hpp"

#define HWY_IS_DEBUG_BUILD 0  // Its assertions would need its library, and only its headers are used.
#define HWY_DISABLE_PCLMUL_AES
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

// The build of `name`, a function in HWY_NAMESPACE, for the instruction set in use.
#define SERRATE_SIMD(name) \
  ::serrate::cpu::choose_build(&HWY_STATIC_DISPATCH(name), HWY_CHOOSE_AVX2(name), HWY_CHOOSE_AVX3(name))

namespace serrate::cpu {

// A build that the compiler's flags or the architecture rule out is null.
template <class Function>
Function choose_build(Function baseline, std::type_identity_t<Function> avx2, std::type_identity_t<Function> avx512) {
  const InstructionSet set = instruction_set();
  if (set == InstructionSet::kAvx512 && avx512 != nullptr) return avx512;
  return set != InstructionSet::kBaseline && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace serrate::cpu

#endif

#include <hwy/foreach_target.h>
