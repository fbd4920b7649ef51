// Concatenating and splitting, which have two sets of offsets and so do not fit an Operation.
#pragma once

#include "jagged/operations.hpp"

namespace jagged {

// Two jagged tensors of random rows, and their concatenation. Rows in no segment are zeros.
struct Join {
  Join(Random& random, int32_t dtype, int64_t width, const Batch& first, const Batch& second, int64_t spare_rows = 0);

  Batch x_batch, y_batch, joined_batch;
  Array x, y, joined;
};

// One direction on a device. The inputs' rows in no segment hold NaN, or 7 in an integer type.
struct JoinCall {
  JoinCall(const Backend& backend, const Join& join, bool is_split, const Placement& placement = {});

  Invocation invocation() const;
  // Replaces the inputs with others of the same shapes, and poisons the outputs.
  void load(const Join& join) const;
  Verdict matches(const Join& join) const;

  bool splits;
  DeviceTensor x, y, joined, x_offsets, y_offsets, joined_offsets;
};

// Both directions on every back end.
void check(const Join& join, const Placement& placement = {});

}  // namespace jagged
