// Writes a lane's two rows of the output. A RowState, such as OnlineSoftmax, gives each row's last factor by finish().
#pragma once

#include "cuda/attention/common/accumulator.cuh"

namespace serrate::cuda {

template <class T>
__device__ __forceinline__ T* output_row(const AttentionProblem& problem, const LaneRows& rows, int64_t first_query,
                                         int row) {
  return static_cast<T*>(problem.out.data) +
         problem.out.offset(rows.sequence, first_query + rows.query[row], rows.head_of(row));
}

// Four tiles' pairs from one row of `sums`, from tile 4 * part on.
template <class T, int kCount>
__device__ __forceinline__ uint4 pack_output(const float (&sums)[kCount], int row, int part, float factor) {
  const auto pair = [&](int tile) {
    const int i = 16 * part + 4 * tile + 2 * row;
    return pack_pair<T>(sums[i] * factor, sums[i + 1] * factor);
  };
  return {pair(0), pair(1), pair(2), pair(3)};
}

// Writes the lane's rows to an aligned 16-bit output. kInOrder: a lane's four pairs are already neighbours.
template <bool kInOrder = false, int kCount, class RowState>
__device__ __forceinline__ void store_aligned(const float (&sums)[kCount], const RowState& state,
                                              const AttentionProblem& problem, const LaneRows& rows,
                                              int64_t first_query, int first_column = 0) {
  using T = typename RowState::Element;
  const int column = first_column + 4 * lane_column();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float factor = state.finish(problem, rows, first_query, row);
    auto* chunks = reinterpret_cast<uint4*>(output_row<T>(problem, rows, first_query, row) + column);
    const int columns = rows.query[row] < rows.queries ? problem.value_dim - column : 0;
#pragma unroll
    for (int part = 0; part < kCount / 16; ++part) {
      uint4 chunk = pack_output<T>(sums, row, part, factor);
      if constexpr (!kInOrder) chunk = quad_transpose(chunk);
      if (32 * part < columns) __stwb(chunks + 4 * part, chunk);
    }
  }
}

template <int kCount, class RowState>
__device__ __forceinline__ void store_elements(const float (&sums)[kCount], const RowState& state,
                                               const AttentionProblem& problem, const LaneRows& rows,
                                               int64_t first_query, int first_column) {
  using T = typename RowState::Element;
  const int column = first_column + lane_column();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float factor = state.finish(problem, rows, first_query, row);
    T* out = output_row<T>(problem, rows, first_query, row) + column;
    const int columns = rows.query[row] < rows.queries ? problem.value_dim - column : 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (row_of(i) == row && column_of(i) < columns) out[column_of(i)] = static_cast<T>(sums[i] * factor);
    }
  }
}

}  // namespace serrate::cuda
