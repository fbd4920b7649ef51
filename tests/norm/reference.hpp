// The norms by their formulas, written apart from the library.
#pragma once

#include "support/array.hpp"

namespace norm_tests {

using namespace harness;  // NOLINT(google-build-using-namespace)

// Any array but x may be absent.
struct Inputs {
  Array x, scale, bias, residual, x_bias, grad_out, grad_sum;
  int norm_rank = 1;
  bool is_rms = false;
  double epsilon = 1e-5;
  double dropout_rate = 0;
  int64_t dropout_seed = 0;
  int64_t dropout_offset = 0;
};

struct Results {
  Array out, sum, mean, variance;
};

struct Gradients {
  Array x, residual, scale, bias, x_bias;
};

// kPlain works in the statistics type, in the obvious order, and rounds its results to their types. kExact works in
// long double.
enum class Precision { kPlain, kExact };

Results reference_norm(const Inputs& inputs, Precision precision);
// inputs.x is what was normalised. The parameters' gradients are of `parameter_type`.
Gradients reference_backward(const Inputs& inputs, int32_t parameter_type, Precision precision);

inline int32_t statistics_type(int32_t dtype) { return dtype == kFloat64 ? kFloat64 : kFloat32; }

// The documented generator: 16 bits of a Philox4x32-10 block for each position.
bool is_kept(double rate, uint64_t seed, uint64_t offset, uint64_t position);

}  // namespace norm_tests
