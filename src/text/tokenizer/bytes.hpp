// Tests of sixteen bytes at once. All x86-64 and aarch64 processors have such vectors, so nothing is chosen at run
// time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#ifdef __SSE2__
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace serrate::text {

using Bytes = uint8_t __attribute__((vector_size(16)));
// What a comparison of Bytes gives: -1 or 0 for each.
using ByteFlags = decltype(Bytes{} == 1);

template <class T>
T load_as(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

inline ByteFlags is_between(Bytes bytes, uint8_t first, uint8_t last) {
  return bytes - first <= static_cast<uint8_t>(last - first);
}

// The first byte's flag is the lowest bit.
inline uint64_t bits_of(ByteFlags flags) {
#ifdef __SSE2__
  return static_cast<uint32_t>(_mm_movemask_epi8(std::bit_cast<__m128i>(flags)));
#elif defined(__aarch64__)
  // Each flag keeps its own bit of a byte, and three rounds of adding neighbours leave two bytes.
  uint8x16_t bits = std::bit_cast<uint8x16_t>(flags) & vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
  for (int round = 0; round < 3; ++round) bits = vpaddq_u8(bits, bits);
  return vgetq_lane_u16(vreinterpretq_u16_u8(bits), 0);
#else
  uint64_t bits = 0;
  for (int i = 0; i < 16; ++i) bits |= (flags[i] & 1) << i;
  return bits;
#endif
}

// Moves on from `at`, but not past a byte that test(address) flags. The test reads 16 + `ahead` bytes. It may stop
// early, so the caller checks the byte at which it does.
template <class Test>
size_t skip_unflagged(std::string_view text, size_t at, size_t ahead, const Test& test) {
  if (text.size() < sizeof(Bytes) + ahead) return at;
  const size_t last = text.size() - sizeof(Bytes) - ahead;
  for (; at < last; at += sizeof(Bytes)) {
    if (const uint64_t bits = bits_of(test(text.data() + at))) return at + std::countr_zero(bits);
  }
  const uint64_t bits = bits_of(test(text.data() + last)) | ~uint64_t{0} << sizeof(Bytes);
  return at + std::countr_zero(bits >> (at - last));
}

}  // namespace serrate::text
