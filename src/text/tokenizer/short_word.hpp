#pragma once

#include <array>

#include "text/tokenizer/bytes.hpp"

namespace serrate::text {

static_assert(std::endian::native == std::endian::little);

// Its high bits are the best.
inline uint64_t hash_of(uint64_t first, uint64_t second) {
  const auto product = static_cast<__uint128_t>(first ^ 0x9E3779B97F4A7C15) * (second ^ 0xB7E151628AED2A6B);
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// A word as two numbers, which compare and hash with no loop: its bytes, zeros, and last its length.
struct ShortWord {
  static constexpr size_t kMostBytes = 15;

  // Loads that overlap cover a word that is not empty.
  static ShortWord of(std::string_view word) {
    const char* const bytes = word.data();
    const size_t size = word.size();
    if (size >= 8)
      return {load_as<uint64_t>(bytes), load_as<uint64_t>(bytes + size - 8) >> 8 >> 8 * (15 - size) | size << 56};
    const auto placed = [&]<class Part>(Part, size_t at) { return uint64_t{load_as<Part>(bytes + at)} << 8 * at; };
    if (size >= 4) return {placed(uint32_t{}, 0) | placed(uint32_t{}, size - 4), size << 56};
    return {placed(uint8_t{}, 0) | placed(uint8_t{}, size / 2) | placed(uint8_t{}, size - 1), size << 56};
  }

  // With no branch, where 16 bytes may be read.
  static ShortWord of_padded(const char* bytes, size_t size) {
    static constexpr auto kMasks = [] {
      std::array<std::array<uint64_t, 2>, kMostBytes + 1> masks{};
      for (size_t count = 0; count <= kMostBytes; ++count) {
        for (size_t at = 0; at < count; ++at) masks[count][at / 8] |= uint64_t{0xFF} << at % 8 * 8;
      }
      return masks;
    }();
    return {load_as<uint64_t>(bytes) & kMasks[size][0], (load_as<uint64_t>(bytes + 8) & kMasks[size][1]) | size << 56};
  }

  std::string_view text() const { return {reinterpret_cast<const char*>(this), high >> 56}; }
  uint64_t hash(uint64_t seed = 0) const { return hash_of(low ^ seed, high + seed); }
  bool operator==(const ShortWord& other) const { return ((low ^ other.low) | (high ^ other.high)) == 0; }

  uint64_t low, high;
};

}  // namespace serrate::text
