#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "core/dtype.hpp"
#include "serrate/core.h"

namespace serrate {

// A caller's tensor whose type, rank, sizes, strides and alignment were checked, with the name that errors give it.
// Axes of size 1 have stride 0, so they broadcast. Negative axes count from the end.
class Tensor {
 public:
  Tensor() = default;
  Tensor(const serrate_tensor& raw, const char* name);

  explicit operator bool() const { return raw_.dtype != SERRATE_DTYPE_NONE; }
  const char* name() const { return name_; }
  DType dtype() const { return static_cast<DType>(raw_.dtype); }
  int rank() const { return raw_.rank; }
  int64_t size(int axis) const { return raw_.shape[axis < 0 ? axis + rank() : axis]; }
  int64_t stride(int axis) const { return raw_.strides[axis < 0 ? axis + rank() : axis]; }
  int64_t elements() const { return elements_; }
  // From the first byte to just past the last; 0 if there is no element.
  int64_t span_bytes() const { return span_bytes_; }
  void* data() const { return reinterpret_cast<void*>(raw_.address); }  // NOLINT(performance-no-int-to-ptr)
  const serrate_tensor& raw() const { return raw_; }
  // The greatest number of last axes that lie in memory with no gaps.
  int gapless_rank() const;
  bool is_contiguous() const { return gapless_rank() == rank(); }
  std::string shape_text() const;

  // Each of these throws an Error that names the tensor. `meaning` spells the expected axes, as in "[tokens, dim]".
  const Tensor& require_present() const;
  const Tensor& require_dtype(std::initializer_list<DType> allowed) const;
  const Tensor& require_rank(int least, int most, const char* meaning) const;
  const Tensor& require_shape(std::span<const int64_t> shape, const char* meaning) const;
  const Tensor& require_shape(std::initializer_list<int64_t> shape, const char* meaning) const {
    return require_shape(std::span(shape), meaning);
  }
  const Tensor& require_contiguous_rows() const;

 private:
  serrate_tensor raw_{};
  const char* name_ = "";
  int64_t elements_ = 0;
  int64_t span_bytes_ = 0;
};

// Whether two elements of the tensor may share memory.
bool overlaps_itself(const Tensor& tensor);

// Whether the two may share memory. Interleaved slices of one array, such as those of a fused QKV, do not.
bool overlap(const Tensor& a, const Tensor& b);

// Whether the two name the same elements in the same order: what an in-place call passes.
bool same_view(const Tensor& a, const Tensor& b);

}  // namespace serrate
