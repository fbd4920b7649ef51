// The one float32 product under every CPU operation.
#pragma once

#include <algorithm>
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
  int64_t run_depth = INT64_MAX;      // Each run of this many steps is summed from zero, then added to those before.
  const float* next_right = nullptr;  // A packed panel of the same size, to fetch meanwhile.
};

// How many of the `rest` rows a micro-kernel's next block takes. The last two blocks share their rows evenly: a thin
// one has too few sums to hide a multiplication's latency.
constexpr int64_t next_block_rows(int64_t rest, int64_t most) {
  return rest <= most ? rest : std::min((rest + 1) / 2, most);
}

void multiply_tile(const TileProduct& product);

// The same, for results of type `dtype`. For float32 it sums the depth in short runs, which halves the error of one
// long sum and takes a little longer.
void multiply_tile_for(DType dtype, TileProduct product);

// The columns that one pass over the depth covers on this processor, or 16 if that is more. It divides kPanelColumns.
int64_t pass_columns();

// `columns` rounded up to whole vectors. Where the buffers have room, that many cost less than a partial vector.
int64_t whole_vectors(int64_t columns);

}  // namespace serrate::cpu
