// The float32 sum of a tile of grad_q, to which several steps add their shares.
#pragma once

#include "cuda/attention/common/accumulator.cuh"
#include "cuda/ptx/flags.cuh"

namespace serrate::cuda::backward {

// A warp's part of the tile: kCount accumulators in each lane. It is laid out in runs of 8 columns, so that the warp
// reaches neighbouring bytes with each access. A part that the sequence or the head cuts short takes no padding.
template <int kCount>
class SharedSum {
 public:
  // The tile has `rows` and `columns`, a multiple of 8. The warp's strip starts at `row` and `column`.
  __device__ __forceinline__ SharedSum(float* tile, int rows, int columns, int row, int column)
      : rows_(lesser(rows - row, 16)), columns_(columns - column), first_(tile + row * columns + column * rows_) {}

  // Leaves the sums that lie outside the tile as they are.
  __device__ __forceinline__ void load(float (&sums)[kCount]) const {
    for_each_word([&]<class Word>(Word* address, int i) {
      const Word word = __ldcg(address);
      memcpy(&sums[i], &word, sizeof word);
    });
  }

  __device__ __forceinline__ void store(const float (&sums)[kCount]) const {
    for_each_word([&]<class Word>(Word* address, int i) { __stcg(address, word_at<Word>(sums, i)); });
  }

  __device__ __forceinline__ void stage(const float (&sums)[kCount]) const {
    for_each_word([&]<class Word>(Word* address, int i) { *address = word_at<Word>(sums, i); });
  }

  __device__ __forceinline__ void add(const float (&sums)[kCount]) const {
    for_each_word([&]<class Word>(Word* address, int i) { add_word(address, word_at<Word>(sums, i)); });
  }

  // Once it has been loaded for the last time, L2 need not write it back.
  __device__ __forceinline__ void discard() const {
    constexpr int kLineBytes = 128;
    if (!is_whole() || reinterpret_cast<uintptr_t>(first_) % kLineBytes != 0) return;
    if (lane_index() < kCount)
      asm volatile("discard.global.L2 [%0], 128;" ::"l"(first_ + kWarpSize * lane_index()) : "memory");
  }

 private:
  __device__ __forceinline__ bool is_whole() const { return rows_ == 16 && columns_ >= 2 * kCount; }

  template <class Word>
  __device__ __forceinline__ static Word word_at(const float (&sums)[kCount], int i) {
    Word word;
    memcpy(&word, &sums[i], sizeof word);
    return word;
  }

#if __CUDA_ARCH__ >= 900
  using WholeWord = float4;

  __device__ __forceinline__ static void add_word(float2* address, float2 word) {
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(word.x), "f"(word.y) : "memory");
  }

  __device__ __forceinline__ static void add_word(float4* address, float4 word) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(word.x), "f"(word.y), "f"(word.z),
                 "f"(word.w)
                 : "memory");
  }
#else
  using WholeWord = float;  // These cards add one float for each lane at a time.

  __device__ __forceinline__ static void add_word(float* address, float word) {
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"(address), "f"(word) : "memory");
  }

  __device__ __forceinline__ static void add_word(float2* address, float2 word) {
    add_word(&address->x, word.x);
    add_word(&address->y, word.y);
  }
#endif

  // Calls visit(address, the index of its first sum).
  template <class Visit>
  __device__ __forceinline__ void for_each_word(Visit&& visit) const {
    if (is_whole()) {
#pragma unroll
      for (int i = 0; i < kCount; i += sizeof(WholeWord) / sizeof(float))
        visit(reinterpret_cast<WholeWord*>(first_ + kWarpSize * i) + lane_index(), i);
      return;
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if (lane_index() / 4 + 8 * row >= rows_) break;
      float2* address = reinterpret_cast<float2*>(first_) + lane_index() + row * kWarpSize;
#pragma unroll
      for (int i = 2 * row; i < kCount; i += 4, address += 4 * rows_) {
        if (column_of(i) < columns_) visit(address, i);
      }
    }
  }

  int rows_;
  int columns_;
  float* first_;
};

// The shares of other blocks: one thread waits for them, or reports its own block's, with a barrier in between.
__device__ __forceinline__ void await_shares(const int32_t* shares, int32_t count) {
  spin_until([&] { return load_relaxed(reinterpret_cast<const uint32_t*>(shares)) >= static_cast<uint32_t>(count); });
  acquire();
}

__device__ __forceinline__ void report_share(int32_t* shares) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(shares) : "memory");
}

}  // namespace serrate::cuda::backward
