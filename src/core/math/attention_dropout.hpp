// Attention's dropout mask, for host and device. Each sequence and head has a Philox stream of its own, whose counter
// holds the query and the key in separate words, so nothing wraps.
//
// One Philox block decides a patch of eight weights: queries {i, i + 8} by keys {j, j + 1, j + 8, j + 9}, for
// i % 16 < 8 and an even j % 16 < 8. That is what one lane holds of a 16x16 tile of tensor-core accumulators.
#pragma once

#include "core/math/dropout.hpp"

namespace serrate {

class AttentionMask {
 public:
  static constexpr int kTile = 16;

  AttentionMask() = default;
  // `head` counts query heads. It costs one Philox block.
  SERRATE_HOST_DEVICE AttentionMask(const Dropout& dropout, int64_t sequence, int32_t head)
      : stream_(philox(dropout.current_seed(), static_cast<uint64_t>(sequence) << 32 | static_cast<uint32_t>(head),
                       dropout.current_offset())),
        threshold_(dropout.threshold) {}

  // The draws of the patch that holds this weight. Both are counted within the sequence.
  SERRATE_HOST_DEVICE RandomBlock draws(int32_t query, int32_t key) const {
    const auto join = [](uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; };
    return philox(join(stream_.words[0], stream_.words[1]), join(key & ~9, query & ~8),
                  join(stream_.words[2], stream_.words[3]));
  }

  // A weight's place in its patch, which is its index among a lane's eight accumulators.
  SERRATE_HOST_DEVICE static int place(int32_t query, int32_t key) {
    return (key & 8) / 2 + (query & 8) / 4 + (key & 1);
  }

  SERRATE_HOST_DEVICE bool keeps(const RandomBlock& draws, int place) const {
    return Dropout::draw(draws, place) >= threshold_;
  }

  SERRATE_HOST_DEVICE uint32_t threshold() const { return threshold_; }

  // Bit n says whether the patch keeps place 2 * n, and bit 16 + n the same of place 2 * n + 1. A word's two draws are
  // compared at once: their low 15 bits by a carry, and then their top bits.
  SERRATE_HOST_DEVICE uint32_t kept(int32_t query, int32_t key) const {
    constexpr uint32_t kTop = 0x8000, kBoth = 0x10001;
    const RandomBlock block = draws(query, key);
    const uint32_t is_low = threshold_ < kTop ? ~0U : 0;
    const uint32_t room = (kTop - (threshold_ < kTop ? threshold_ : threshold_ - kTop)) * kBoth;
    uint32_t bits = 0;
    for (int n = 0; n < 4; ++n) {
      const uint32_t word = block.words[n];
      const uint32_t carries = (word & ~(kTop * kBoth)) + room;
      bits |= ((word & carries) | (is_low & (word | carries))) >> (15 - n) & kBoth << n;
    }
    return bits;
  }

  // In a transposed tile, a lane holds keys {j, j + 8} by queries {i, i + 1, i + 8, i + 9}: half of two patches, whose
  // other halves are in the lane of key j ^ 1. So each draws kept(i + j % 2, j), for up to four tiles 4 bits apart, and
  // they swap by a shuffle of lane ^ 4.
  SERRATE_HOST_DEVICE static uint32_t transposed(uint32_t own, uint32_t other, int32_t key) {
    return (key & 1) == 0 ? (own & 0xFFFF) | other << 16 : other >> 16 | (own & 0xFFFF0000);
  }

  // The bit of that result for the lane's accumulator `i`.
  SERRATE_HOST_DEVICE static constexpr int transposed_bit(int i) {
    return i % 2 * 16 + i / 8 * 4 + (i & 2) + i / 4 % 2;
  }

 private:
  RandomBlock stream_;
  uint32_t threshold_;
};

}  // namespace serrate
