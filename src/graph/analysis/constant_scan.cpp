#include "graph/analysis/constant_scan.hpp"

#include <algorithm>
#include <cmath>

namespace serrate::graph {
namespace {

// A triangle of 4,096 positions.
constexpr int64_t kMostElements = int64_t{1} << 24;

// An axis whose index is not a constant.
struct FreeAxis {
  Dim index;
  int64_t size, stride;
  int64_t slope = 0;
};

class Scan {
 public:
  Scan(const Constant& constant, std::vector<FreeAxis> axes, int64_t first)
      : constant_(constant), axes_(std::move(axes)), linear_(!is_float(constant.dtype())) {
    const auto small = [&](int64_t at) { return std::abs(constant.number(at)) < kMostElements; };
    for (FreeAxis& axis : axes_) {
      linear_ = linear_ && small(first) && (axis.size == 1 || small(first + axis.stride));
      if (linear_ && axis.size > 1) axis.slope = constant.integer(first + axis.stride) - constant.integer(first);
    }
    if (axes_.size() >= 2) gap_ = axes_.back().index - axes_[axes_.size() - 2].index;
    origin_ = constant.number(first);
    visit(0, first, 0, origin_);
  }

  Interval result() const {
    if (least_ > most_ || has_nan_) return {};
    if (least_ == most_) return Interval::of(least_);
    if (!linear_) return {least_, most_};
    Dim exact = static_cast<int64_t>(origin_);
    for (const FreeAxis& axis : axes_) exact = exact + axis.index * axis.slope;
    return {least_, most_, exact};
  }

 private:
  void visit(size_t level, int64_t at, int64_t row, double if_linear) {
    if (level == axes_.size()) {
      const double value = constant_.number(at);
      least_ = std::min(least_, value);
      most_ = std::max(most_, value);
      has_nan_ |= std::isnan(value);
      linear_ &= value == if_linear;
      return;
    }
    const FreeAxis& axis = axes_[level];
    int64_t begin = 0, end = axis.size;
    if (level >= 1 && level + 1 == axes_.size()) {
      begin = std::max(begin, row + std::clamp(gap_.least(), -kMostElements, kMostElements));
      end = std::min(end, row + std::clamp(gap_.most(), -kMostElements, kMostElements) + 1);
    }
    for (int64_t i = begin; i < end; ++i) {
      visit(level + 1, at + i * axis.stride, i, if_linear + static_cast<double>(i * axis.slope));
    }
  }

  const Constant& constant_;
  std::vector<FreeAxis> axes_;
  Dim gap_;  // The last free index less the one before it.
  double origin_ = 0, least_ = kInfinity, most_ = -kInfinity;
  bool linear_, has_nan_ = false;
};

}  // namespace

Interval scan(const Constant& constant, const std::vector<Dim>& index) {
  if (constant.elements() == 0 || constant.elements() > kMostElements) return {};
  std::vector<FreeAxis> axes;
  int64_t first = 0, stride = constant.elements();
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const int64_t size = constant.shape()[axis];
    stride /= size;
    if (!index[axis].is_constant()) {
      axes.push_back({index[axis], size, stride});
    } else if (index[axis].constant() >= 0 && index[axis].constant() < size) {
      first += index[axis].constant() * stride;
    } else {
      return {};
    }
  }
  return Scan(constant, std::move(axes), first).result();
}

}  // namespace serrate::graph
