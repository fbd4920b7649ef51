#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "core/dtype.hpp"
#include "graph/ir/dim.hpp"

namespace serrate::graph {

// A row-major host array with no gaps, aligned to its element size. Copies share the memory.
class Constant {
 public:
  // Zeros, to be filled through mutable_data() or set() before the constant is shared.
  Constant(DType dtype, Integers shape);
  // A view. `data` keeps its owner alive.
  Constant(DType dtype, Integers shape, std::shared_ptr<const void> data);
  static Constant scalar(DType dtype, double value);
  static Constant of_integers(DType dtype, Integers shape, std::span<const int64_t> values);

  DType dtype() const { return dtype_; }
  const Integers& shape() const { return shape_; }
  int64_t elements() const { return elements_; }
  int64_t bytes() const { return elements_ * size_of(dtype_); }
  const void* data() const { return data_.get(); }
  void* mutable_data() { return const_cast<void*>(data_.get()); }

  // One element by its row-major index, whatever the type. These convert as the cast operator does.
  double number(int64_t index) const;
  int64_t integer(int64_t index) const;
  void set(int64_t index, double value);
  void set_integer(int64_t index, int64_t value);
  // The value that every element has, if there is one.
  std::optional<double> uniform() const;
  // A share of the memory, for what outlives the constant.
  std::shared_ptr<void> share() const { return std::const_pointer_cast<void>(data_); }
  // Gives the memory of these bytes back to the system, if no copy shares it. They must not be read again.
  void discard(int64_t first, int64_t end);
  Constant reshaped(Integers shape) const { return {dtype_, std::move(shape), data_}; }

 private:
  DType dtype_;
  Integers shape_;
  int64_t elements_;
  std::shared_ptr<const void> data_;
};

constexpr bool is_float(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16 || dtype == DType::kFloat64;
}

// The product of the sizes. Throws if one is negative, or if so many bytes could not be addressed.
int64_t count_elements(std::span<const int64_t> shape);

}  // namespace serrate::graph
