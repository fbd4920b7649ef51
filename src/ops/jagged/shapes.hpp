// The checks of offsets and rows that the jagged operations share.
#pragma once

#include <algorithm>
#include <span>

#include "core/layout_error.hpp"
#include "core/problems/jagged.hpp"
#include "ops/common/operands.hpp"
#include "serrate/jagged.h"

namespace serrate {

inline constexpr int64_t kMaxSegments = int64_t{1} << 30;
inline constexpr int64_t kMaxWidth = int64_t{1} << 30;

inline int64_t segment_count(const Tensor& tensor, int64_t count) {
  require_supported(count <= kMaxSegments, "{} describes {} segments; the limit is 2^30", tensor.name(), count);
  return count;
}

inline int64_t batch_of(const Tensor& offsets) {
  index_array(offsets.require_present());
  require(offsets.size(0) > 0, "{} is empty; it must have batch + 1 entries", offsets.name());
  return segment_count(offsets, offsets.size(0) - 1);
}

inline Segments check_segments(const Tensor& offsets, int64_t rows, int64_t max_length = 0) {
  const int64_t batch = batch_of(offsets);
  require(max_length >= SERRATE_NO_ROWS, "max_length is {}; it must be positive, 0 (no limit) or SERRATE_NO_ROWS",
          max_length);
  return {index_array(offsets), batch, rows,
          max_length == 0 ? kNoMaxLength : std::clamp<int64_t>(max_length, 0, kNoMaxLength)};
}

// The elements in the axes from `first_axis` on.
inline int64_t width_from(const Tensor& tensor, int first_axis) {
  int64_t width = 1;
  for (int axis = tensor.rank() - 1; axis >= first_axis; --axis) {
    require_layout(tensor.elements() == 0 || tensor.size(axis) == 1 || tensor.stride(axis) == width, tensor.name(),
                   "has stride {} on axis {}; the axes of one row must be contiguous", tensor.stride(axis), axis);
    width *= tensor.size(axis);
  }
  require_supported(width <= kMaxWidth, "{} has rows of {} elements; the limit is 2^30", tensor.name(), width);
  return width;
}

inline Rows jagged_rows(const Tensor& tensor) {
  width_from(tensor, 1);
  return {tensor.data(), tensor.stride(0)};
}

inline Rows padded_rows(const Tensor& tensor) {
  width_from(tensor, 2);
  return {tensor.data(), tensor.stride(1), tensor.stride(0), tensor.size(1), true};
}

inline OffsetsOutput offsets_output(const Tensor& offsets) {
  offsets.require_dtype({DType::kInt32, DType::kInt64});
  return {offsets.data(), offsets.stride(-1), offsets.dtype() == DType::kInt64};
}

// The type and the trailing axes that all of a call's tensors share.
class RowShape {
 public:
  RowShape(const Tensor& model, int first_axis)
      : model_(model.require_rank(first_axis, SERRATE_MAX_RANK,
                                  first_axis == 1 ? "[rows, ...]" : "[batch, positions, ...]")),
        first_axis_(first_axis) {}

  // That of a tensor which has these sizes before its rows.
  OutputShape after(std::initializer_list<int64_t> sizes) const {
    return OutputShape(model_).with_first(first_axis_, sizes);
  }

  int64_t width() const { return width_from(model_, first_axis_); }

  // Any count of rows.
  Rows jagged(const Tensor& tensor) const { return jagged_rows(require_like(tensor, 1, "[rows, ...]")); }

  Rows jagged(const Tensor& tensor, int64_t rows, const char* why) const {
    const Rows result = jagged(tensor);
    require(tensor.size(0) == rows, "{} has {} rows; it must have {}, {}", tensor.name(), tensor.size(0), rows, why);
    return result;
  }

  Rows per_segment(const Tensor& tensor, int64_t batch) const {
    return jagged(require_like(tensor, 1, "[batch, ...]"), batch, "one for each segment");
  }

  Rows like_model(const Tensor& tensor) const {
    return jagged(tensor, model_.size(0), "as the other jagged tensors do");
  }

  Rows padded(const Tensor& tensor, int64_t batch) const {
    require_like(tensor, 2, "[batch, positions, ...]");
    require(tensor.size(0) == batch, "{} has {} entries and offsets describes {} segments; the counts must be equal",
            tensor.name(), tensor.size(0), batch);
    return padded_rows(tensor);
  }

  Rows either(const Tensor& tensor, int64_t batch) const {
    return tensor.rank() > model_.rank() ? padded(tensor, batch) : like_model(tensor);
  }

 private:
  static std::span<const int64_t> axes_from(const Tensor& tensor, int axis) {
    return {tensor.raw().shape + axis, tensor.raw().shape + tensor.rank()};
  }

  const Tensor& require_like(const Tensor& tensor, int first_axis, const char* meaning) const {
    tensor.require_dtype({model_.dtype()}).require_rank(first_axis, SERRATE_MAX_RANK, meaning);
    if (std::ranges::equal(axes_from(tensor, first_axis), axes_from(model_, first_axis_))) return tensor;
    fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} has shape {}; it must be {} with the last axes of {}, whose shape is {}",
         tensor.name(), tensor.shape_text(), meaning, model_.name(), model_.shape_text());
  }

  const Tensor& model_;
  int first_axis_;
};

}  // namespace serrate
