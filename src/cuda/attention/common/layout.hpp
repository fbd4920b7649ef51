// What attention's passes ask about a tensor's layout when they choose their kernels.
#pragma once

#include "core/problems/attention.hpp"

namespace serrate::cuda {

// No warp has the registers for more columns. Wider heads are shared among warps, or taken a slice at a time.
inline constexpr int kSliceWidth = 256;

inline int widest_head(const AttentionProblem& problem) { return greater(problem.head_dim, problem.value_dim); }
inline bool is_wide(const AttentionProblem& problem) { return widest_head(problem) > kSliceWidth; }

// Whether the values are the keys' first columns.
inline bool is_latent(const AttentionProblem& problem) {
  const HeadRows &k = problem.k, &v = problem.v;
  return k.data == v.data && k.batch_stride == v.batch_stride && k.row_stride == v.row_stride &&
         k.head_stride == v.head_stride && problem.value_dim <= problem.head_dim;
}

inline int64_t total_rows(const AttentionSide& side, int64_t batch) {
  return side.is_packed ? side.rows : side.rows * batch;
}

inline bool has_offsets_alone(const AttentionProblem& problem) {
  const AttentionSide &queries = problem.query_side, &keys = problem.key_side;
  const IndexArray &a = queries.offsets, &b = keys.offsets;
  return a && a.data == b.data && a.stride == b.stride && a.is_wide == b.is_wide && queries.rows == keys.rows &&
         queries.rows <= kMaxSequenceLength && !queries.lengths && !keys.lengths && problem.pre_cache_length == 0 &&
         !problem.bias && !problem.block_bias;
}

// A compiled graph has room for a sequence for each token, and fills what it does not use with empty ones.
inline bool has_spare_offsets(const AttentionProblem& problem) {
  return has_offsets_alone(problem) && !problem.hstu.has_own_counts() && 2 * problem.batch > problem.query_side.rows;
}

// A kernel for sequences up to `limit` delays the Hopper kernel by microseconds. Under a high mean they are too small a
// part of the work to win that back, and sooner so where the work grows with the square of a length.
inline bool short_kernel_pays(const AttentionProblem& problem, int64_t limit) {
  const AttentionSide& side = problem.query_side;
  const int64_t high_mean = (problem.window_left == kNoWindow ? 4 : 8) * limit;
  return problem.batch_invariant || side.lengths || total_rows(side, problem.batch) < high_mean * problem.batch;
}

inline bool is_aligned(const void* data, int64_t combined_strides, DType dtype) {
  return (reinterpret_cast<uintptr_t>(data) | static_cast<uintptr_t>(combined_strides) * size_of(dtype)) % 16 == 0;
}

inline bool rows_are_aligned(const HeadRows& rows, int64_t dim, DType dtype) {
  return is_aligned(rows.data, rows.batch_stride | rows.row_stride | rows.head_stride | dim, dtype);
}

}  // namespace serrate::cuda
