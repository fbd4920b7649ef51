// How a warp reads one head of a short sequence: 16 bytes a lane, and 8 rows of 32 columns at a time. That leaves each
// 32 columns in a shuffled order. The dot product does not mind, as q and k are shuffled alike.
#pragma once

#include "cuda/attention/common/accumulator.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/mma.cuh"

namespace serrate::cuda {

// Up to kWidth columns of one head of one sequence of q, k or v.
template <class T, int kWidth>
class ShortRows {
 public:
  static constexpr int kParts = kWidth / 32;

  __device__ __forceinline__ ShortRows(const HeadRows& tensor, int sequence, int64_t first, int head, int rows, int dim,
                                       int first_column)
      : first_(reinterpret_cast<const char*>(static_cast<const T*>(tensor.data) + tensor.offset(sequence, first, head) +
                                             first_column + 4 * lane_column())),
        stride_(static_cast<uint32_t>(tensor.row_stride * sizeof(T))),
        rows_(rows),
        columns_(dim - first_column - 4 * lane_column()) {
    asm("" : "+l"(first_));  // Or it would be worked out again in every step.
  }

  // Starts the rows from `first` on towards L2, so that only the first step waits for memory.
  __device__ __forceinline__ void prefetch(int first) const {
#pragma unroll 1
    for (int row = first + lane_index(); row < rows_; row += kWarpSize) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (32 * part < columns_) prefetch_to_l2(row_at(row) + 4 * part);
      }
    }
  }

  // chunks[g] gets 8 rows, from first + 8 * g on. What lies outside the sequence or the head is left as it was.
  template <int kGroups>
  __device__ __forceinline__ void load(uint4 (&chunks)[kGroups][kParts], int first) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int row = first + lane_index() / 4 + 8 * group;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (row < rows_ && 32 * part < columns_) chunks[group][part] = __ldg(row_at(row) + 4 * part);
      }
    }
  }

  template <int kGroups>
  __device__ __forceinline__ void load_or_zero(uint4 (&chunks)[kGroups][kParts], int first) const {
#pragma unroll
    for (int i = 0; i < kGroups * kParts; ++i) chunks[i / kParts][i % kParts] = {};
    load(chunks, first);
  }

  // Copies the 8 rows from `first` on. The lane's 16 bytes of each part go to `to`, `part_bytes` apart, or else zeros.
  __device__ __forceinline__ void stage(uint32_t to, int part_bytes, int first) const {
    const int row = first + lane_index() / 4;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      copy_async(to + part * part_bytes, row_at(row) + 4 * part, row < rows_ && 32 * part < columns_);
    }
  }

 private:
  __device__ __forceinline__ const uint4* row_at(uint32_t row) const {
    return reinterpret_cast<const uint4*>(first_ + uint64_t{row} * stride_);
  }

  const char* first_;  // At this lane's first column.
  uint32_t stride_;    // In bytes.
  int rows_;
  int columns_;
};

template <class T, int kGroups, int kParts>
__device__ __forceinline__ void multiply_keys(float (&scores)[4 * kGroups], const uint4 (&q)[2][kParts],
                                              const uint4 (&k)[kGroups][kParts]) {
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const uint32_t low[4] = {q[0][part].x, q[1][part].x, q[0][part].y, q[1][part].y};
    const uint32_t high[4] = {q[0][part].z, q[1][part].z, q[0][part].w, q[1][part].w};
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      mma<T>(&scores[4 * group], low, k[group][part].x, k[group][part].y);
      mma<T>(&scores[4 * group], high, k[group][part].z, k[group][part].w);
    }
  }
}

}  // namespace serrate::cuda
