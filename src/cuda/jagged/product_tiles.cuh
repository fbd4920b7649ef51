// What the portable and the Hopper product kernels share.
#pragma once

#include "cuda/jagged/product.hpp"
#include "cuda/jagged/segments.cuh"
#include "cuda/jagged/values.cuh"

namespace serrate::cuda {

// By a whole warp: calls emit(tile) for each of this block's tiles.
template <int kRows, int kColumns, class Emit>
__device__ __forceinline__ void for_each_tile(const Product& product, const Schedule& schedule, Emit&& emit) {
  const Line line(product.segments, schedule.partition);
#pragma unroll 1
  for (int64_t unit = blockIdx.x;; unit += gridDim.x) {
    const int64_t part = unit / schedule.members;
    if (part >= schedule.partition.parts || !line.has_work(part)) return;
    const int64_t member = unit - part * schedule.members;
    line.walk(part, first_segment(product.segments, line, part),
              [&](const Span& span) { tiles_of_span<kRows, kColumns>(product, schedule, part, member, span, emit); });
  }
}

// What the warps that multiply do while their first tile is on its way.
template <class T>
__device__ __forceinline__ void check_and_zero(const Product& product, const Schedule& schedule, Worker worker) {
  const Segments& segments = product.segments;
  if (product.block_starts == nullptr) check_offsets(segments, schedule.faults, worker);
  if (product.out.is_square) {
    const int64_t end = product.block_starts[segments.count];
    zero_span(static_cast<char*>(product.out.rows.data) + end * sizeof(T), (product.block_elements - end) * sizeof(T),
              worker);
  } else if (!product.splits_sum()) {
    zero_outside(segments, product.out.rows, product.n, sizeof(T), worker);
  }
}

// A tile's corner within a partial sum.
template <class T>
__device__ __forceinline__ Wide<T>* partial_corner(const Product& product, const Schedule& schedule, const Tile& tile) {
  return static_cast<Wide<T>*>(schedule.partials) + tile.slot * product.partial_elements() +
         tile.row * product.partial_stride() + tile.column;
}

// The bias of a tile's first column, or null.
template <class T>
__device__ __forceinline__ const T* bias_corner(const Product& product, const Tile& tile) {
  const auto* const bias = static_cast<const T*>(product.bias.data);
  return bias == nullptr ? nullptr : bias + tile.index * product.bias.row_stride + tile.column;
}

// Adds the bias to one 16 x 8 accumulator of mma.cuh, and zeroes what is not live. `row` and `column` are those of this
// lane's first element.
template <class T>
__device__ __forceinline__ void finish_accumulator(Wide<T>* sums, const T* bias, int row, int column, int live_rows,
                                                   int live_columns) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const bool is_live = column + i < live_columns;
    const Wide<T> term = bias != nullptr && is_live ? static_cast<Wide<T>>(bias[column + i]) : 0;
    sums[i] = is_live && row < live_rows ? sums[i] + term : 0;
    sums[i + 2] = is_live && row + 8 < live_rows ? sums[i + 2] + term : 0;
  }
}

}  // namespace serrate::cuda
