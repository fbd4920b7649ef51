// Each jagged operation with its inputs and its reference, in one form, so that a test can hold all to one rule.
#pragma once

#include <functional>

#include "jagged/reference.hpp"
#include "serrate/jagged.h"
#include "support/harness.hpp"

// A call names only the fields that differ from their defaults.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace jagged {

using namespace harness;

inline constexpr int32_t kAllFloatTypes[] = {kFloat32, kFloat16, kBFloat16, kFloat64};

// The tensors of one call, on a device.
struct Tensors {
  std::vector<DeviceTensor> in;
  DeviceTensor offsets, out, status;
  int64_t max_length = 0;
  // Lets a test change what the call is told of an input or of the output.
  std::function<serrate_tensor(serrate_tensor)> adjust = [](serrate_tensor tensor) { return tensor; };

  serrate_tensor operator[](size_t input) const { return adjust(in[input]); }
  serrate_tensor result() const { return adjust(out); }
};

struct Operation {
  std::string name;  // The entry's, without the prefix.
  std::vector<Array> inputs;
  Sizes out_shape;
  double factor = 2;  // As in is_accurate(); 0 asks for the same bits.
  std::function<Invocation(const Tensors&)> bind;
  std::function<Array(const std::vector<Array>& inputs, const Batch&, Precision)> reference;
  int transposed = -1;  // The input that is stored with its last two axes exchanged, or kTransposedOut.
};

inline constexpr int kTransposedOut = -2;

Operation jagged_jagged(const Array& x, const Array& y, const Batch& batch, bool transposed_out = false);
Operation jagged_dense(const Array& x, const Array& y, const Array& bias = {}, bool transposed_y = false);
Operation pairwise(const Array& x, const Array& y, int64_t elements);
Operation square_jagged(const Array& blocks, const Array& y, bool transpose);
Operation softmax(const Array& values);
Operation softmax_backward(const Array& grad_out, const Array& out);
Operation reduce(const Array& values, int32_t reduction, const Batch& batch);
Operation reduce_backward(const Array& grad_out, const Array& values, int32_t reduction);
Operation to_padded(const Array& values, const Batch& batch, int64_t positions, double padding = 0,
                    const Array& mask = {});
Operation to_jagged(const Array& padded, const Batch& batch, const Array& mask = {});
Operation elementwise(const Array& x, const Array& y, int32_t operation, const Sizes& out_shape,
                      int32_t broadcast = SERRATE_BROADCAST_NONE);
// The last input is where out_offsets go.
Operation select(const Array& values, const Array& indices, const Array& starts, const Batch& batch, int64_t capacity);
Operation select_backward(const Array& grad_out, const Array& indices, const Array& starts, const Batch& batch);

// Random rows. Those that the batch does not use hold NaN.
Array random_rows(Random& random, int32_t dtype, const Batch& batch, int64_t width);

// Operations on random inputs, all finite. Buffers are large enough for any offsets within the batch's rows.
std::vector<Operation> every_operation(Random& random, int32_t dtype, const Batch& batch, int64_t width);

// How tensors lie in memory.
struct Placement {
  int64_t gap = 0;  // Elements between rows.
  int64_t misalignment = 0;
  int32_t index_type = kInt64;
};

Layout layout_of(const Sizes& shape, const Placement& placement, bool transposed = false);
Tensors place(const Backend& backend, const Operation& operation, const Batch& batch, const Placement& placement = {});
Outcome call(const Backend& backend, const Operation& operation, const Tensors& tensors);
// The result of a call that must succeed.
Array compute(const Backend& backend, const Operation& operation, const Batch& batch, const Placement& placement = {});

// What the reference gives.
class Expected {
 public:
  Expected(const Operation& operation, const Batch& batch);
  Verdict matches(const Array& found) const;

 private:
  double factor_;
  Array plain_, exact_;
};

// Compares the result on every back end with the reference.
void check(const Operation& operation, const Batch& batch, const Placement& placement = {});

}  // namespace jagged
