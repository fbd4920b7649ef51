// Attention as its header defines it, a row at a time. It shares no code with the library.
#pragma once

#include "attention/inputs.hpp"

namespace attention_tests {

struct Reference {
  explicit Reference(const Inputs& inputs);

  Array out, lse;  // In float64.
  // The result of a plain implementation in q's type, which the promised accuracy is measured against.
  Array plain_out;
  // The most that rounding can move each element, given float32 sums and weights of q's type. The promised accuracy
  // bounds the largest error of a call; these also catch a small mistake in a long sequence, whose results are small.
  Array out_slack, lse_slack;
};

}  // namespace attention_tests
