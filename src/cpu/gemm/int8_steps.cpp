// Plain loops, which the compiler vectorises for each instruction set.
#include "cpu/gemm/int8_steps.hpp"

#include <utility>

#include "core/math/quantize.hpp"

#define HWY_TARGET_INCLUDE "cpu/gemm/int8_steps.cpp"
#include "cpu/simd/targets.hpp"
// Only after targets.hpp:
#include "cpu/simd/vector_inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace serrate::cpu::HWY_NAMESPACE {
namespace {

// hadamard() on each block.
void mix_channels(float* values, int64_t count) {
  for (int64_t first = 0; first < count; first += kMixedChannels) {
#if HWY_TARGET == HWY_SCALAR
    hadamard(*reinterpret_cast<float(*)[kMixedChannels]>(values + first));
#else
    constexpr int kVectors = kMixedChannels / kLanes;
    Floats block[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) block[i] = load(values + first + i * kLanes);
#pragma GCC unroll 4
    for (uint32_t apart = 1; apart < kMixedChannels; apart *= 2) {
      const auto lanes = hn::Iota(kWords, 0), bit = hn::Set(kWords, apart);
      const auto partners = hn::IndicesFromVec(kFloats, hn::Xor(lanes, hn::And(bit, hn::Set(kWords, kLanes - 1))));
      const Floats signs = hn::IfThenElse(hn::RebindMask(kFloats, hn::TestBit(lanes, bit)), splat(-1), splat(1));
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        if (apart < kLanes) {
          block[i] = hn::MulAdd(block[i], signs, hn::TableLookupLanes(block[i], partners));
        } else if (const int other = i | static_cast<int>(apart / kLanes); other != i) {
          block[other] = std::exchange(block[i], block[i] + block[other]) - block[other];
        }
      }
    }
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) store(block[i], values + first + i * kLanes);
#endif
  }
}

int32_t largest_magnitude_bits(const float* values, int64_t count) {
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = greater(largest, __builtin_bit_cast(int32_t, values[i]) & INT32_MAX);
  return largest;
}

void quantize_values(const float* __restrict values, int64_t count, float scale, int8_t* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = quantize(values[i], scale);
}

void scale_sums(const int32_t* sums, int64_t count, float row_scale, const float* scales, const float* bias,
                float* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(sums[i]) * row_scale * scales[i] + bias[i];
}

}  // namespace
}  // namespace serrate::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::cpu {

void mix_channels(float* values, int64_t count) { SERRATE_SIMD(mix_channels)(values, count); }

int32_t largest_magnitude_bits(const float* values, int64_t count) {
  return SERRATE_SIMD(largest_magnitude_bits)(values, count);
}

void quantize_values(const float* values, int64_t count, float scale, int8_t* out) {
  SERRATE_SIMD(quantize_values)(values, count, scale, out);
}

void scale_sums(const int32_t* sums, int64_t count, float row_scale, const float* scales, const float* bias,
                float* out) {
  SERRATE_SIMD(scale_sums)(sums, count, row_scale, scales, bias, out);
}

}  // namespace serrate::cpu
#endif
