// The int8 micro-kernel of Arm's dot-product extension.
//
// sdot, which Highway 1.0 lacks, adds four products of signed bytes to each lane, and can take the second four from any
// lane of a register. So one load of a left row serves four steps. 4 rows by 4 vectors of sums, those rows and a step
// of the panel take 24 of the 32 registers.
#pragma once

#include <arm_neon.h>

#include <algorithm>
#include <cstring>

#include "cpu/gemm/int8_strip.hpp"
#include "cpu/simd/instruction_set.hpp"

#if defined(__ARM_FEATURE_DOTPROD)
#define SERRATE_SDOT
#elif defined(__clang__)
#define SERRATE_SDOT __attribute__((target("dotprod")))
#else
#define SERRATE_SDOT __attribute__((target("arch=armv8.2-a+dotprod")))
#endif

// NOLINTBEGIN(portability-simd-intrinsics)
namespace serrate::cpu::int8_kernel {

inline constexpr int kLanes = 4, kVectorBytes = 16;
inline constexpr int kBlockRows = 4, kBlockVectors = 4;
static_assert(kBlockVectors * kLanes == kInt8PanelColumns);

struct Step {
  int8x16_t vectors[kBlockVectors];
};

inline bool is_usable() { return instruction_set() == InstructionSet::kDotProduct; }

// These two touch only the first `count` elements, if that is less than a vector. The other lanes are zero.
template <class Vector, class T>
[[gnu::always_inline]] inline Vector load_first(const T* from, int64_t count) {
  T elements[kVectorBytes / sizeof(T)] = {};
  if (count < std::ssize(elements)) from = static_cast<T*>(std::memcpy(elements, from, count * sizeof(T)));
  Vector vector;
  std::memcpy(&vector, from, kVectorBytes);
  return vector;
}

template <class Vector, class T>
[[gnu::always_inline]] inline void store_first(Vector vector, T* to, int64_t count) {
  if (count >= kLanes) {
    std::memcpy(to, &vector, kVectorBytes);
    return;
  }
  to[0] = vector[0];
  if (count > 1) to[1] = vector[1];
  if (count > 2) to[2] = vector[2];
}

inline void transpose(int32x4_t (&rows)[kLanes]) {
  for (int round = 0; round < 2; ++round) {
    const int32x4_t zipped[kLanes] = {vzip1q_s32(rows[0], rows[2]), vzip2q_s32(rows[0], rows[2]),
                                      vzip1q_s32(rows[1], rows[3]), vzip2q_s32(rows[1], rows[3])};
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

inline void pack(Int8Rows right, int64_t depth, Step* panel) {
  for (int vector = 0; vector < kBlockVectors; ++vector) {
    for (int64_t done = 0; done < depth; done += kVectorBytes) {
      int32x4_t rows[kLanes];
#pragma GCC unroll 4
      for (int i = 0; i < kLanes; ++i) {
        const int8_t* column = right.data + std::min<int64_t>(vector * kLanes + i, right.count - 1) * right.stride;
        rows[i] = load_first<int32x4_t>(column + done, depth - done);
      }
      transpose(rows);
#pragma GCC unroll 4
      for (int i = 0; i < kLanes; ++i) {
        if (done + i * kQuad < depth) panel[done / kQuad + i].vectors[vector] = vreinterpretq_s8_s32(rows[i]);
      }
    }
  }
}

// Both sides are signed, so there are none.
inline void find_corrections(Int8Rows /*left*/, int64_t /*depth*/, int32_t* /*corrections*/) {}

// As an asm statement, since clang 14 has the intrinsic only where a whole file may use it.
template <int kLane, int kRows>
[[gnu::always_inline]] SERRATE_SDOT inline void accumulate(int32x4_t (&sums)[kRows][kBlockVectors], const Step& step,
                                                           const int8x16_t (&rows)[kRows]) {
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kBlockVectors; ++i) {
    asm("sdot %0.4s, %1.16b, %2.4b[%3]"
        : "+w"(sums[i % kRows][i / kRows])
        : "w"(step.vectors[i / kRows]), "w"(rows[i % kRows]), "n"(kLane));
  }
}

// `count` places of the depth, up to a vector's worth.
template <int kRows>
[[gnu::always_inline]] SERRATE_SDOT inline void add_steps(int32x4_t (&sums)[kRows][kBlockVectors], const int8_t* left,
                                                          int64_t stride, const Step* steps, int64_t count) {
  int8x16_t rows[kRows];
#pragma GCC unroll 4
  for (int r = 0; r < kRows; ++r) rows[r] = load_first<int8x16_t>(left + r * stride, count);
  accumulate<0>(sums, steps[0], rows);
  if (count > kQuad) accumulate<1>(sums, steps[1], rows);
  if (count > 2 * kQuad) accumulate<2>(sums, steps[2], rows);
  if (count > 3 * kQuad) accumulate<3>(sums, steps[3], rows);
}

[[gnu::always_inline]] inline void write(const AddTo& to, int64_t row, int column, int64_t count, int32x4_t lanes) {
  uint32_t* sums = to.sums + row * to.stride + column;
  store_first(load_first<uint32x4_t>(sums, count) + vreinterpretq_u32_s32(lanes), sums, count);
}

[[gnu::always_inline]] inline void write(const ScaleTo& to, int64_t row, int column, int64_t count, int32x4_t lanes) {
  const float32x4_t scaled = vmulq_n_f32(vcvtq_f32_s32(lanes), to.row_scales[row]);
  store_first(vfmaq_f32(vld1q_f32(to.bias + column), scaled, vld1q_f32(to.scales + column)),
              to.out + row * to.stride + column, count);
}

template <int kRows, class Finish>
SERRATE_SDOT void multiply_rows(const Strip& strip, int64_t first, const Finish& finish) {
  const int8_t* left = strip.left.data + first * strip.left.stride;
  const int64_t stride = strip.left.stride, columns = strip.columns;
  const Step* steps = strip.panel;
  int32x4_t sums[kRows][kBlockVectors];
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kBlockVectors; ++i) sums[i % kRows][i / kRows] = vdupq_n_s32(0);
  int64_t rest = strip.depth;
  for (; rest >= kVectorBytes; rest -= kVectorBytes, left += kVectorBytes, steps += kLanes) {
    add_steps(sums, left, stride, steps, kVectorBytes);
  }
  if (rest > 0) add_steps(sums, left, stride, steps, rest);
  const Finish own = finish;  // A copy, which its stores cannot change.
#pragma GCC unroll 16
  for (int i = 0; i < kRows * kBlockVectors; ++i) {
    const int r = i / kBlockVectors, column = i % kBlockVectors * kLanes;
    if (column < columns) write(own, first + r, column, columns - column, sums[r][i % kBlockVectors]);
  }
}

}  // namespace serrate::cpu::int8_kernel
// NOLINTEND(portability-simd-intrinsics)
