// The one float32 product under every CPU operation.
#pragma once

#include <cstdint>

#include "cpu/gemm/matrix.hpp"

namespace serrate::cpu {

// The columns that one pass over the depth covers at most. A right-hand side packed this wide is read as one stream.
inline constexpr int64_t kPanelColumns = 64;

// out = (left * right + carried * carried_scales) * scale * row_scales + bias, where the terms that are null are
// left out. An element's bits depend on its own row and column alone, not on the tile's size or its place there.
struct TileProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix left;       // [rows, depth], with any strides: a transposed one costs nothing.
  Matrix right;      // [depth, columns]; contiguous rows, readable up to whole vectors, as pack_floats() leaves them.
  Matrix out;        // [rows, columns]; contiguous rows.
  Matrix carried{};  // Like `out`, and may be `out`.
  const float* carried_scales = nullptr;  // [rows]
  float scale = 1;
  const float* row_scales = nullptr;  // [rows]
  const float* bias = nullptr;        // [columns]
};

void multiply_tile(const TileProduct& product);

// The same, for results of type `dtype`. For float32 it sums the depth in short runs, which halves the error of one
// long sum and takes a fifth longer.
void multiply_tile_for(DType dtype, const TileProduct& product);

// The columns that one pass over the depth covers on this processor, or 16 if that is more. It divides kPanelColumns.
int64_t pass_columns();

// `columns` rounded up to whole vectors. Where the buffers have room, that many cost less than a partial vector.
int64_t whole_vectors(int64_t columns);

}  // namespace serrate::cpu
