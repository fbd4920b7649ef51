// Dense products and 8-bit conversions, written from the header's words.
#pragma once

#include "serrate/linear.h"
#include "support/array.hpp"

namespace linear_tests {

using harness::Array;

// `weight` is [out, in]. Scales are absent in a float product, and everything after `weight` in an exact one.
struct Product {
  Array x, weight;
  int32_t out_dtype = 0;
  Array bias = {}, x_scale = {}, weight_scale = {};
  int32_t activation = SERRATE_ACTIVATION_NONE;

  harness::Sizes out_shape() const;
};

struct Expected {
  Array exact;  // In float64.
  Array plain;  // Summed in float32, and rounded to the output's type after each step.
  // Only in FP8: what tensor cores that keep about 14 bits of each 128 terms' sum may add to each element's error.
  Array slack = {};
};

Expected reference(const Product& product);

struct Quantized {
  Array values, scale;
};

// With `scale` absent, each row gets its own.
Quantized quantized(const Array& x, const Array& scale = {}, int32_t dtype = harness::kInt8);

}  // namespace linear_tests
