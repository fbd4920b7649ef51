// Vectors of floats, and their loads and stores in each element type. Read once for each instruction set.
#if defined(SERRATE_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_VECTOR_INL
#undef SERRATE_VECTOR_INL
#else
#define SERRATE_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "cpu/simd/half.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<uint32_t> kWords;
inline constexpr hn::Rebind<uint16_t, hn::ScalableTag<float>> kHalfWords;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<hn::ScalableTag<float>>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

// Loads and stores of kLanes elements, at any alignment. The templates serve types with no vector conversion.
template <class T>
HWY_INLINE Floats load(const T* from) {
  float values[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) values[lane] = static_cast<float>(from[lane]);
  return hn::LoadU(kFloats, values);
}

template <class T>
HWY_INLINE void store(Floats vector, T* to) {
  float values[kLanes];
  hn::StoreU(vector, kFloats, values);
  for (int64_t lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<T>(values[lane]);
}

HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats vector, float* to) { hn::StoreU(vector, kFloats, to); }

HWY_INLINE Floats load(const BFloat16* from) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, hn::LoadU(kHalfWords, &from->bits))));
}

// Highway's own conversion truncates.
HWY_INLINE void store(Floats vector, BFloat16* to) {
  const auto bits = hn::BitCast(kWords, vector);
  const auto rounded = bits + hn::Set(kWords, 0x7FFF) + hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const auto quiet_nan = hn::Or(bits, hn::Set(kWords, 0x400000));
  const auto high = hn::ShiftRight<16>(hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(vector)), quiet_nan, rounded));
  hn::StoreU(hn::DemoteTo(kHalfWords, hn::BitCast(hn::ScalableTag<int32_t>(), high)), kHalfWords, &to->bits);
}

// Highway's emulation, where there is no instruction, mishandles infinities and does not round.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
inline constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kHalves;

HWY_INLINE Floats load(const Half* from) {
  return hn::PromoteTo(kFloats, hn::BitCast(kHalves, hn::LoadU(kHalfWords, &from->bits)));
}

HWY_INLINE void store(Floats vector, Half* to) {
  hn::StoreU(hn::BitCast(kHalfWords, hn::DemoteTo(kHalves, vector)), kHalfWords, &to->bits);
}
#endif

// Touches only the first `count` elements, if that is less than kLanes. The other lanes are zero.
template <class T>
HWY_INLINE Floats load_first(const T* from, int64_t count) {
  if (count >= kLanes) return load(from);
  if constexpr (std::is_same_v<T, float> && !HWY_MEM_OPS_MIGHT_FAULT) {
    return hn::MaskedLoad(hn::FirstN(kFloats, count), kFloats, from);
  }
  T padded[kLanes] = {};
  std::memcpy(padded, from, count % kLanes * sizeof(T));
  return load(padded);
}

template <class T>
HWY_INLINE void store_first(Floats vector, T* to, int64_t count) {
  if (count >= kLanes) return store(vector, to);
  if constexpr (std::is_same_v<T, float> && !HWY_MEM_OPS_MIGHT_FAULT) {
    return hn::BlendedStore(vector, hn::FirstN(kFloats, count), kFloats, to);
  }
  T padded[kLanes];
  store(vector, padded);
  std::memcpy(to, padded, count % kLanes * sizeof(T));
}

}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
