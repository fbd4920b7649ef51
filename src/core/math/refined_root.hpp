#pragma once

#include <cmath>

#include "core/host_device.hpp"

namespace serrate {

// Given an estimate of 1 / sqrt(sum / count + addend), takes out what the roundings of that formula put in. A norm
// multiplies a whole row by it, so its error, unlike the others, does not average out.
template <class Real>
SERRATE_HOST_DEVICE Real refined_root(Real estimate, Real sum, Real count, Real inverse_count, Real addend) {
  constexpr Real kFewRoundings = sizeof(Real) == 4 ? 0x1p-21 : 0x1p-50;
  const Real square = estimate * estimate;
  const Real shortfall = std::fma(-sum, square, count) - sum * std::fma(estimate, estimate, -square);
  const Real residual = shortfall * inverse_count - addend * square;
  // Anything larger, or NaN, comes of a square that is out of range.
  return std::abs(residual) < kFewRoundings ? std::fma(residual / 2, estimate, estimate) : estimate;
}

}  // namespace serrate
