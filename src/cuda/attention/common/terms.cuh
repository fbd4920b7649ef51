// How a lane reads the arrays that are added to the scores. `add(score, term)` gives the new score.
#pragma once

#include <cmath>

#include "cuda/attention/common/accumulator.cuh"
#include "cuda/attention/common/call.hpp"

namespace serrate::cuda {

__device__ __forceinline__ void add_unless_zero(float* sum, float value) {
  asm volatile("{ .reg .pred p; setp.neu.f32 p, %1, 0f00000000; @p red.global.add.f32 [%0], %1; }" ::"l"(sum),
               "f"(value));
}

// Column j of the lane's row takes the element at start + clamp(j + shift, 0, last) * stride.
struct TermRows {
  const void* data;
  DType dtype;
  int64_t stride;
  int64_t start[2];
  int32_t shift[2];
  int32_t last;
};

// `which` is 0 for the block bias, 1 for the relative bias and 2 for the bias.
__device__ __forceinline__ TermRows term_rows(const AttentionCall& call, const ScoreTerm& term, int which,
                                              const LaneRows& rows) {
  const AttentionProblem& problem = call.problem;
  const bool is_block = which == 0;
  const bool is_relative = which == 1;
  TermRows result{term.data, term.dtype, term.column_stride};
  int64_t start = rows.sequence * term.batch_stride + rows.head * term.head_stride;
  if (is_block) start += __ldcg(&call.block_bounds[rows.sequence - call.first_sequence]) * term.column_stride;
  const int64_t row_stride = is_block ? rows.keys * term.column_stride : term.row_stride;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    result.start[row] = start + lesser(rows.query[row], rows.queries - 1) * row_stride;
    result.shift[row] = is_relative ? problem.relative_radius - rows.position(problem, row) : 0;
  }
  result.last = is_relative ? 2 * problem.relative_radius : rows.keys - 1;
  return result;
}

template <class Element, int kCount, class Add>
__device__ __forceinline__ void add_elements(float (&scores)[kCount], const TermRows& term, int first, Add&& add) {
  const int origin = first + lane_column();
  const int64_t stride = term.stride * int64_t{sizeof(Element)};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const auto* row = reinterpret_cast<const char*>(static_cast<const Element*>(term.data) + term.start[row_of(i)]);
    const uint32_t column = __vimin_s32_relu(origin + term.shift[row_of(i)] + column_of(i), term.last);
    const Element value = __ldg(reinterpret_cast<const Element*>(row + column * stride));
    if constexpr (std::is_same_v<Element, uint8_t>) {
      scores[i] = value != 0 ? add(scores[i], -0.0F) : -INFINITY;
    } else {
      scores[i] = add(scores[i], static_cast<float>(value));
    }
  }
}

// For a block whose columns start at `first`.
template <class T, int kCount, class Add>
__device__ __forceinline__ void add_term(float (&scores)[kCount], const TermRows& term, int first, Add&& add) {
  if (term.dtype == DType::kBool) return add_elements<uint8_t>(scores, term, first, add);
  if (term.dtype == DType::kFloat32) return add_elements<float>(scores, term, first, add);
  add_elements<T>(scores, term, first, add);
}

// The entries of a contiguous relative table under a warp's block of scores. They rise by kStep from column to column,
// and fall by it from row to row. So a lane's second row repeats its first 8 columns later, which halves the loads.
template <int kCount, int kStep = 1>
struct TableWindow {
  static constexpr int kGroups = kCount / 4;  // Of 8 columns.

  int entry;  // At the lane's first row and column, before it is clamped.
  int last;

  __device__ __forceinline__ int lowest() const { return entry - (kStep > 0 ? 8 : 8 * kGroups - 7); }
  __device__ __forceinline__ int highest() const { return entry + (kStep > 0 ? 8 * kGroups - 7 : 8); }
  __device__ __forceinline__ int clamped(int columns) const { return __vimin_s32_relu(entry + kStep * columns, last); }

  // Whether the whole warp takes one end of the table. Every lane then has that as clamped(0).
  __device__ __forceinline__ bool is_beyond() const {
    return __all_sync(kAllLanes, highest() <= 0) || __all_sync(kAllLanes, lowest() >= last);
  }

  template <class T>
  __device__ __forceinline__ float nearest(const ScoreTerm& table, int head) const {
    return load_as_float<T>(table.data, table.dtype, head * table.head_stride + clamped(0));
  }

  template <class T, class Add>
  __device__ __forceinline__ void add_to(float (&scores)[kCount], const ScoreTerm& table, int head, Add&& add) const {
    if (table.dtype == DType::kFloat32) {
      return add_from(scores, static_cast<const float*>(table.data) + head * table.head_stride, add);
    }
    if constexpr (!std::is_same_v<T, float>)
      add_from(scores, static_cast<const T*>(table.data) + head * table.head_stride, add);
  }

 private:
  template <class Element, class Add>
  __device__ __forceinline__ void add_from(float (&scores)[kCount], const Element* table, Add&& add) const {
    const auto add_all = [&](auto&& address) {
#pragma unroll
      for (int n = 0; n < 2 * kGroups + 2; ++n) {
        const int group = n / 2 - 1;
        const auto term = static_cast<float>(__ldg(address(8 * group + n % 2)));
        if (group >= 0) scores[4 * group + n % 2] = add(scores[4 * group + n % 2], term);
        if (group + 1 < kGroups) scores[4 * group + 6 + n % 2] = add(scores[4 * group + 6 + n % 2], term);
      }
    };
    if (__all_sync(kAllLanes, lowest() >= 0 && highest() <= last)) {
      add_all([own = table + entry](int columns) { return own + kStep * columns; });
    } else {
      add_all([&](int columns) { return table + static_cast<uint32_t>(clamped(columns)); });
    }
  }
};

// For a lane whose rows are 8 queries apart.
template <int kCount>
__device__ __forceinline__ TableWindow<kCount> table_window(const AttentionProblem& problem, const LaneRows& rows,
                                                            int first_key) {
  return {problem.relative_radius + first_key + lane_column() - rows.position(problem, 0), 2 * problem.relative_radius};
}

}  // namespace serrate::cuda
