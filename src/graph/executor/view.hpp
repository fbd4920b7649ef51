#pragma once

#include <memory>
#include <optional>

#include "core/math/walk.hpp"
#include "graph/ir/dim.hpp"

namespace serrate::graph {

// A value in one run. Reshaping, transposing, slicing and broadcasting change the strides, and move nothing.
struct View {
  char* data = nullptr;
  DType dtype = DType::kNone;
  Integers shape;
  Integers strides;            // In elements; they may be zero or negative.
  std::shared_ptr<void> hold;  // The memory is reused once the last share of this has gone.

  static View dense(void* data, DType dtype, Integers shape);

  explicit operator bool() const { return dtype != DType::kNone; }
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const;
  int64_t bytes() const { return elements() * size_of(dtype); }
  bool is_dense() const;
  AnyArray array() const { return {data, dtype}; }
  serrate_tensor tensor() const;

  // These throw if the sizes do not fit. The first gives nothing if no strides can describe the result.
  std::optional<View> reshaped(Integers sizes) const;
  View broadcast(Integers sizes) const;
  View sliced(const Integers& starts, const Integers& steps, Integers sizes) const;
  View transposed(const Integers& permutation) const;
};

// As in "[2, 128]".
std::string text_of(const Integers& sizes);

}  // namespace serrate::graph
