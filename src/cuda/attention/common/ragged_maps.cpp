#include "cuda/attention/common/ragged_maps.hpp"

#include <limits>

namespace serrate::cuda {
namespace {

constexpr int64_t kElementBytes = 2;
constexpr int64_t kLeastStride = 8;

// An axis of size 1 has stride 0, which a map cannot express; any other serves.
int64_t row_stride(const HeadRows& tensor) { return tensor.row_stride > 0 ? tensor.row_stride : kLeastStride; }

}  // namespace

bool can_map(const HeadRows& tensor, const AttentionSide& side, int64_t batch, int32_t heads) {
  constexpr int64_t kLastRow = std::numeric_limits<int32_t>::max();
  const bool repeats = (tensor.row_stride == 0 && side.rows > 1) || (tensor.head_stride == 0 && heads > 1);
  if (side.rows == 0 || repeats || tensor.batch_stride % row_stride(tensor) != 0) return false;
  return greater(tensor.row_stride, tensor.head_stride) * kElementBytes < kRaggedStrideSum &&
         (batch - 1) * (tensor.batch_stride / row_stride(tensor)) + side.rows <= kLastRow;
}

RaggedMap map_rows(const HeadRows& tensor, int32_t heads, int32_t dim, RaggedBox box) {
  const MapAxis head_axis{heads, greater(tensor.head_stride, kLeastStride) * kElementBytes, box.heads};
  return {
      encode_ragged_map(tensor.data, {dim, 0, box.columns}, head_axis, row_stride(tensor) * kElementBytes, box.rows),
      static_cast<int32_t>(tensor.batch_stride / row_stride(tensor))};
}

}  // namespace serrate::cuda
