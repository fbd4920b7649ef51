// Tensor maps: how TMA sees an array.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <span>

namespace serrate::cuda {

struct MapAxis {
  int64_t size;
  int64_t stride_bytes;  // A multiple of 16, below 2^40. The first axis is contiguous, and ignores this.
  int box;
};

// Axes run from innermost to outermost. The first one's box spans 32, 64 or 128 bytes, which sets the swizzle.
CUtensorMap encode_tensor_map(const void* data, int element_bytes, std::span<const MapAxis> axes);

// A matrix, in boxes of 128 bytes a row. Its stride is in elements.
CUtensorMap map_rows(const void* data, int element_bytes, int64_t rows, int64_t row_stride, int64_t width,
                     int box_rows);

// A ragged map bounds each load by the sequence that it belongs to, so that a neighbour's rows are never read.
// It declares this many rows, and a load places its sequence at their very end; two more axes, whose strides sum
// to 2^34, move the address back, as 2^30 * 2^34 wraps to zero. See load_ragged_box().
inline constexpr int32_t kRaggedRows = 1 << 30;
inline constexpr int64_t kRaggedStrideSum = int64_t{1} << 34;

// A map of [rows, heads, columns] with 16-bit elements. A sequence must end before row 2^31.
CUtensorMap encode_ragged_map(const void* data, MapAxis columns, MapAxis heads, int64_t row_stride_bytes, int box_rows);

// One sequence within a ragged map: `rows` rows from `first` on.
struct RowRange {
  int32_t first;
  int32_t rows;
};

}  // namespace serrate::cuda
