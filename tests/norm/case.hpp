// One norm call, described by its options, and the checks of its results on every back end.
#pragma once

#include "norm/reference.hpp"
#include "serrate/norm.h"
#include "support/harness.hpp"

// A call names only the fields that differ from their defaults.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace norm_tests {

// How a case's tensors lie in memory.
enum class Placement {
  kDense,
  kGaps,        // 16 bytes or more between rows, which keeps them aligned.
  kShifted,     // All start one element past a boundary.
  kScattered,   // Each has a gap and a start of its own.
  kTransposed,  // The first two axes change places in memory.
};

struct Case {
  int32_t dtype = kFloat32;
  Sizes shape;
  int32_t norm_rank = 1;
  int32_t kind = SERRATE_NORM_LAYER;
  bool scale = true;
  bool bias = true;
  bool wide_parameters = false;  // Of the statistics type.
  bool residual = false;
  bool x_bias = false;
  bool sum = false;
  bool int8 = false;
  bool in_place = false;
  double dropout_rate = 0;
  double mean = 0;
  Placement placement = Placement::kDense;
  uint64_t seed = 1;

  std::string text() const;
  // The layout of the call's `index`th tensor of rows.
  Layout layout(int index) const;
};

inline constexpr int32_t kNormTypes[] = {kFloat32, kFloat16, kBFloat16, kFloat64};
inline constexpr Placement kPlacements[] = {Placement::kDense, Placement::kGaps, Placement::kShifted,
                                            Placement::kScattered, Placement::kTransposed};

Case random_case(Random& random);
Inputs inputs_of(const Case& test);

void check_forward(const Case& test);
void check_backward(const Case& test);

Outcome run_norm(const Backend& backend, const serrate_norm_args& args);
Outcome run_backward(const Backend& backend, const serrate_norm_backward_args& args);

// The scales are right, and each int8 value is the nearest step to the exact result, to within float32's error.
Verdict is_quantized(const Array& out, const Array& scales, const Array& exact);

}  // namespace norm_tests
