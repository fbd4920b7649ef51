// What an output must be. An operation's checks and its description take that from the same functions.
#pragma once

#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

#include "core/tensor.hpp"

namespace serrate {

// A type and sizes. The default, and the shape of an absent tensor, is absent. Negative axes count from the end.
class OutputShape {
 public:
  // A size that the arguments leave to the caller.
  static constexpr int64_t kOpen = -1;

  OutputShape() = default;
  OutputShape(DType dtype, std::initializer_list<int64_t> sizes);
  explicit OutputShape(const Tensor& like);

  explicit operator bool() const { return dtype_ != DType::kNone; }
  std::span<const int64_t> sizes() const { return {sizes_, static_cast<size_t>(rank_)}; }
  bool is_open() const;

  // An absent shape stays absent.
  OutputShape as(DType dtype) const;
  OutputShape with_size(int axis, int64_t size) const;
  OutputShape without_last(int axes) const;
  // Puts `sizes` in place of the first `axes`.
  OutputShape with_first(int axes, std::initializer_list<int64_t> sizes) const;

  // Whether the tensor has these sizes.
  bool fits(const Tensor& tensor) const;
  // Throws unless it does. `meaning` spells the axes, as in "[tokens, dim]".
  const Tensor& require_of(const Tensor& tensor, const char* meaning) const {
    return tensor.require_shape(sizes(), meaning);
  }
  // Row-major and with no address. `name` is for errors.
  serrate_tensor describe(const char* name, int64_t open_size) const;

 private:
  DType dtype_ = DType::kNone;
  int rank_ = 0;
  int64_t sizes_[SERRATE_MAX_RANK + 1] = {};  // Padding adds an axis; describe() refuses one too many.
};

struct NamedShape {
  std::string_view name;
  OutputShape shape;
};

// Each operation has an overload `Outputs outputs_of(const Args&)`. It may list a name twice: with an open size, and
// then without.
using Outputs = std::vector<NamedShape>;

// A caller's tensor without its address and strides, which no description depends on.
Tensor shape_only(serrate_tensor raw, const char* name);
// For an output that has the type and shape of a required input, or of an optional one.
OutputShape like(const serrate_tensor& raw, const char* name);
OutputShape like_optional(const serrate_tensor& raw, const char* name);

}  // namespace serrate
