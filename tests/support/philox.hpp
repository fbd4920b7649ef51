// The documented generator of dropout masks, written apart from the library's.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

namespace harness {

using Words = std::array<uint64_t, 4>;  // Of 32 bits each.
inline constexpr uint64_t kWord = 0xFFFFFFFF;

// Philox4x32-10.
inline Words philox_block(uint64_t seed, Words words) {
  std::array<uint64_t, 2> key = {seed & kWord, seed >> 32};
  for (int round = 0; round < 10; ++round) {
    const uint64_t left = words[0] * 0xD2511F53;
    const uint64_t right = words[2] * 0xCD9E8D57;
    words = {right >> 32 ^ words[1] ^ key[0], right & kWord, left >> 32 ^ words[3] ^ key[1], left & kWord};
    key = {(key[0] + 0x9E3779B9) & kWord, (key[1] + 0xBB67AE85) & kWord};
  }
  return words;
}

// Whether dropout keeps the element that takes one of a block's eight 16-bit draws.
inline bool draw_keeps(const Words& block, uint64_t draw, double rate) {
  const uint64_t word = block[draw / 2];
  return static_cast<double>(draw % 2 == 0 ? word & 0xFFFF : word >> 16) >= std::round(rate * 65536);
}

// The block and the draw of attention's weight for query i and key j.
inline std::pair<Words, uint64_t> attention_draw(uint64_t seed, uint64_t offset, uint64_t sequence, uint64_t head,
                                                 uint64_t i, uint64_t j) {
  const Words stream = philox_block(seed, {head, sequence, offset & kWord, offset >> 32});
  const Words counter = {j / 16 * 16 + j % 8 / 2 * 2, i / 16 * 16 + i % 8, stream[2], stream[3]};
  return {philox_block(stream[1] << 32 | stream[0], counter), j / 8 % 2 * 4 + i / 8 % 2 * 2 + j % 2};
}

}  // namespace harness
