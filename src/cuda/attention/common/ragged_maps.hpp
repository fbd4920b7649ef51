// q, k and v as TMA sees them.
#pragma once

#include "core/problems/attention.hpp"
#include "cuda/runtime/tensor_map.hpp"

namespace serrate::cuda {

// A padded tensor is mapped as if packed, with entry b starting at row b * batch_rows.
struct RaggedMap {
  CUtensorMap map;
  int32_t batch_rows;
};

// Maps count in 16-bit words, of which aligned rows of FP8 hold a whole number.
inline HeadRows in_words(const HeadRows& tensor, DType dtype) {
  if (dtype != DType::kFloat8) return tensor;
  return {tensor.data, tensor.batch_stride / 2, tensor.row_stride / 2, tensor.head_stride / 2};
}

// Whether a 16-bit tensor with aligned rows can have a ragged map.
bool can_map(const HeadRows& tensor, const AttentionSide& side, int64_t batch, int32_t heads);

struct RaggedBox {
  int columns;
  int heads;
  int rows;
};

RaggedMap map_rows(const HeadRows& tensor, int32_t heads, int32_t dim, RaggedBox box);

SERRATE_HOST_DEVICE RowRange rows_in(int32_t batch_rows, int sequence, int64_t first, int rows) {
  return {sequence * batch_rows + static_cast<int32_t>(first), rows};
}

}  // namespace serrate::cuda
