// The one source of dropout masks, for host and device. Element `position` of a call takes 16 bits of the Philox4x32-10
// block whose key is the seed and whose counter is (position / 8, offset), so no mask is ever stored.
#pragma once

#include <cstdint>

#include "core/host_device.hpp"

namespace serrate {

struct RandomBlock {
  uint32_t words[4];
};

SERRATE_HOST_DEVICE uint64_t wide_product(uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  uint64_t product;  // From C++, each would be followed by an addition of 0.
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
#else
  return uint64_t{a} * b;
#endif
}

SERRATE_HOST_DEVICE RandomBlock philox(uint64_t key, uint64_t counter_low, uint64_t counter_high) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const auto high = [](uint64_t value) { return static_cast<uint32_t>(value >> 32); };
  RandomBlock block{{low(counter_low), high(counter_low), low(counter_high), high(counter_high)}};
#if !defined(__CUDACC__)
#pragma GCC unroll 10
#endif
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = wide_product(block.words[0], 0xD2511F53);
    const uint64_t second = wide_product(block.words[2], 0xCD9E8D57);
    block = {{high(second) ^ block.words[1] ^ (low(key) + round * 0x9E3779B9), low(second),
              high(first) ^ block.words[3] ^ (high(key) + round * 0xBB67AE85), low(first)}};
  }
  return block;
}

struct Dropout {
  static constexpr int kDrawsPerBlock = 8;
  static constexpr uint32_t kDrawRange = 1 << 16;

  uint64_t seed = 0;
  uint64_t offset = 0;
  const int64_t* state = nullptr;  // Two values on the device that are added to the seed and the offset, or null.
  double scale = 1;                // Of the elements that are kept.
  uint32_t threshold = 0;          // An element is kept if its draw is at least this.

  // Whether any element is changed.
  SERRATE_HOST_DEVICE explicit operator bool() const { return threshold != 0 || scale != 1; }

  SERRATE_HOST_DEVICE uint64_t current_seed() const {
    return seed + (state != nullptr ? static_cast<uint64_t>(state[0]) : 0);
  }
  SERRATE_HOST_DEVICE uint64_t current_offset() const {
    return offset + (state != nullptr ? static_cast<uint64_t>(state[1]) : 0);
  }

  SERRATE_HOST_DEVICE static uint32_t draw(const RandomBlock& block, int index) {
    return (block.words[index / 2] >> (index % 2 * 16)) % kDrawRange;
  }

  // Bit i says whether element `position + i` is kept, for i < count <= 24. The other bits are unspecified.
  SERRATE_HOST_DEVICE uint32_t kept(uint64_t position, int count) const {
    if (threshold == 0) return ~uint32_t{0};
    const uint64_t key = current_seed();
    const uint64_t stream = current_offset();
    const int skipped = static_cast<int>(position % kDrawsPerBlock);
    uint64_t index = position / kDrawsPerBlock;
    uint32_t bits = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int first = 0; first < skipped + count; first += kDrawsPerBlock) {
      bits |= kept_in(philox(key, index++, stream)) << first;
    }
    return bits >> skipped;
  }

 private:
  SERRATE_HOST_DEVICE uint32_t kept_in(const RandomBlock& block) const {
    uint32_t bits = 0;
    for (int i = 0; i < kDrawsPerBlock; ++i) {
      bits |= static_cast<uint32_t>(draw(block, i) >= threshold) << i;
    }
    return bits;
  }
};

}  // namespace serrate
