// Turns the leading axes that some tensors share into runs of evenly spaced rows. Nearly every call has one run; a
// slice such as x[:, :10] has one for each index of its first axis.
#pragma once

#include <array>

#include "core/tensor.hpp"

namespace serrate {

class RowRuns {
 public:
  static constexpr int kTensors = 3;
  using PerTensor = std::array<int64_t, kTensors>;

  RowRuns() = default;
  // The leading axes are all but the last of the first tensor. A tensor that is absent or has one element is repeated.
  explicit RowRuns(const std::array<const Tensor*, kTensors>& tensors);

  int64_t rows() const { return run_.size; }
  // In elements.
  int64_t row_stride(int tensor) const { return run_.strides[tensor]; }

  int64_t count() const;
  // Where run `index` starts in each tensor, in bytes.
  PerTensor start(int64_t index) const;

 private:
  struct Axis {
    int64_t size = 1;
    PerTensor strides{};
  };

  Axis run_;
  std::array<Axis, SERRATE_MAX_RANK> outer_;
  PerTensor element_bytes_{};
};

// A problem over the first run, and the way to the others.
template <class Problem>
struct InRuns {
  Problem first;
  RowRuns runs;
};

}  // namespace serrate
