// Where a warp's accumulators go: a strip of 16 rows, laid out as in cuda/attention/common/accumulator.cuh.
#pragma once

#include "cuda/attention/backward/work.hpp"
#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/common/softmax.cuh"

namespace serrate::cuda::backward {

template <class T>
__device__ __forceinline__ T* row_address(const HeadRows& tensor, int64_t sequence, int64_t row, int head) {
  return static_cast<T*>(tensor.data) + tensor.offset(sequence, row, head);
}

// Rows of one head of a tensor. Counts may be negative, or exceed what a tile takes.
template <class T>
struct Rows {
  T* first;
  int64_t stride;
  int rows;
  int columns;

  __device__ __forceinline__ Rows from(int row, int column) const {
    return {first + row * stride + column, stride, rows - row, columns - column};
  }
};

template <class T>
__device__ __forceinline__ Rows<T> query_rows(const HeadRows& tensor, const WorkEntry& entry, int head, int columns) {
  return {row_address<T>(tensor, entry.sequence, entry.first_query, head), tensor.row_stride, entry.queries, columns};
}

template <class T>
__device__ __forceinline__ Rows<T> key_rows(const HeadRows& tensor, const WorkEntry& entry, int head, int columns) {
  return {row_address<T>(tensor, entry.sequence, entry.first_key, head), tensor.row_stride, entry.keys, columns};
}

// For aligned 16-bit rows.
template <class T, int kCount>
__device__ __forceinline__ void store_chunks(const Rows<T>& strip, const float (&sums)[kCount], float factor) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const Rows<T> own = strip.from(lane_index() / 4 + 8 * row, 4 * lane_column());
    const int columns = own.rows > 0 ? own.columns : 0;
#pragma unroll
    for (int part = 0; part < kCount / 16; ++part) {
      const uint4 chunk = quad_transpose(pack_output<T>(sums, row, part, factor));
      if (32 * part < columns) __stwb(reinterpret_cast<uint4*>(own.first) + 4 * part, chunk);
    }
  }
}

template <class T, int kCount>
__device__ __forceinline__ void store_strip(const Rows<T>& strip, const float (&sums)[kCount], float factor,
                                            bool is_aligned) {
  if constexpr (!std::is_same_v<T, float>) {
    if (is_aligned) return store_chunks(strip, sums, factor);
  }
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const Rows<T> own = strip.from(lane_index() / 4 + 8 * row, lane_column());
    const int columns = own.rows > 0 ? own.columns : 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (row_of(i) == row && column_of(i) < columns) own.first[column_of(i)] = static_cast<T>(sums[i] * factor);
    }
  }
}

// A row's entry of lse or of its gradient, which may be absent.
__device__ __forceinline__ float row_value(const HeadRows& tensor, const WorkEntry& entry, int head, int query) {
  if (tensor.data == nullptr) return 0;
  return __ldg(row_address<float>(tensor, entry.sequence, entry.first_query + query, head));
}

}  // namespace serrate::cuda::backward
