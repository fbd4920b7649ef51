#include "ops/common/row_runs.hpp"

#include <algorithm>
#include <utility>

namespace serrate {

RowRuns::RowRuns(const std::array<const Tensor*, kTensors>& tensors) {
  for (int i = 0; i < kTensors; ++i) element_bytes_[i] = size_of(tensors[i]->dtype());
  int used = 0;
  for (int axis = tensors[0]->rank() - 2; axis >= 0; --axis) {
    Axis next{tensors[0]->size(axis)};
    if (next.size == 0) {
      run_.size = 0;
      outer_ = {};
      return;
    }
    if (next.size == 1) continue;
    bool merges = used > 0;
    for (int i = 0; i < kTensors; ++i) {
      next.strides[i] = tensors[i]->elements() > 1 ? tensors[i]->stride(axis) : 0;
      merges = merges && next.strides[i] == outer_[used - 1].strides[i] * outer_[used - 1].size;
    }
    if (merges) {
      outer_[used - 1].size *= next.size;
    } else {
      outer_[used++] = next;
    }
  }
  run_ = std::exchange(*std::ranges::max_element(outer_, {}, &Axis::size), {});
}

int64_t RowRuns::count() const {
  int64_t runs = 1;
  for (const Axis& axis : outer_) runs *= axis.size;
  return runs;
}

RowRuns::PerTensor RowRuns::start(int64_t index) const {
  PerTensor bytes{};
  for (const Axis& axis : outer_) {
    if (index == 0) break;
    for (int i = 0; i < kTensors; ++i) bytes[i] += index % axis.size * axis.strides[i] * element_bytes_[i];
    index /= axis.size;
  }
  return bytes;
}

}  // namespace serrate
