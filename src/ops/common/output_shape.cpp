#include "ops/common/output_shape.hpp"

#include <algorithm>

namespace serrate {

OutputShape::OutputShape(DType dtype, std::initializer_list<int64_t> sizes)
    : dtype_(dtype), rank_(static_cast<int>(sizes.size())) {
  std::ranges::copy(sizes, sizes_);
}

OutputShape::OutputShape(const Tensor& like) : dtype_(like.dtype()), rank_(like.rank()) {
  std::copy_n(like.raw().shape, rank_, sizes_);
}

bool OutputShape::is_open() const { return std::ranges::count(sizes(), kOpen) > 0; }

OutputShape OutputShape::as(DType dtype) const {
  OutputShape result = *this;
  if (result) result.dtype_ = dtype;
  return result;
}

OutputShape OutputShape::with_size(int axis, int64_t size) const {
  OutputShape result = *this;
  result.sizes_[axis < 0 ? axis + rank_ : axis] = size;
  return result;
}

OutputShape OutputShape::without_last(int axes) const {
  OutputShape result = *this;
  result.rank_ -= axes;
  return result;
}

OutputShape OutputShape::with_first(int axes, std::initializer_list<int64_t> sizes) const {
  OutputShape result(dtype_, sizes);
  std::copy(sizes_ + axes, sizes_ + rank_, result.sizes_ + result.rank_);
  result.rank_ += rank_ - axes;
  return result;
}

bool OutputShape::fits(const Tensor& tensor) const {
  return tensor.rank() == rank_ && std::equal(sizes_, sizes_ + rank_, tensor.raw().shape);
}

serrate_tensor OutputShape::describe(const char* name, int64_t open_size) const {
  OutputShape closed = *this;
  std::ranges::replace(closed.sizes_, kOpen, open_size);
  const serrate_tensor description = serrate_dense_tensor(nullptr, static_cast<int32_t>(dtype_), rank_, closed.sizes_);
  shape_only(description, name);  // Refuses one with too many axes or elements.
  return description;
}

Tensor shape_only(serrate_tensor raw, const char* name) {
  raw.address = 0;
  std::ranges::fill(raw.strides, 0);
  return {raw, name};
}

OutputShape like(const serrate_tensor& raw, const char* name) {
  return OutputShape(shape_only(raw, name).require_present());
}

OutputShape like_optional(const serrate_tensor& raw, const char* name) { return OutputShape(shape_only(raw, name)); }

}  // namespace serrate
