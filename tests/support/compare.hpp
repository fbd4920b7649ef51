// Comparisons of results. A failure gives the worst or first wrong element, with the values found and wanted.
#pragma once

#include "support/array.hpp"
#include "support/verdict.hpp"

namespace harness {

// |found - wanted|. Equal infinities and two NaNs are 0 apart; any other pair with one of them is infinitely apart.
double distance(double found, double wanted);

// The accuracy that every operation promises: the largest error against `exact`, a float64 result, is at most
// `factor` times that of `plain`, a straightforward computation in found's type. Gradients take a factor of 3.
// A plain result that is exact by luck counts as off by one rounding of the largest value.
Verdict is_accurate(const Array& found, const Array& exact, const Array& plain, double factor = 2);

// Each element is within absolute + relative * |wanted|.
Verdict is_close(const Array& found, const Array& wanted, double absolute, double relative = 0);

// Equal shapes and values. Zeros of different sign differ; NaNs are all alike.
Verdict same_bits(const Array& found, const Array& wanted);

}  // namespace harness
