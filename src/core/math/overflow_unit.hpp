#pragma once

#include <limits>

namespace serrate {

// What a norm multiplies a row by when the square of its mean or the sum of its squares overflows. After that, 2^40 of
// the largest values fit, and the least sum that overflowed is still far from underflow.
template <class Real>
inline constexpr Real kOverflowUnit = static_cast<Real>(sizeof(Real) == sizeof(float) ? 0x1p-86 : 0x1p-540);

// The least variance of such a row if it was saved as infinite. A saved row that was rounded since may have less.
template <class Real>
inline constexpr Real kLeastShrunkVariance =
    std::numeric_limits<Real>::max() * kOverflowUnit<Real>* kOverflowUnit<Real>;

}  // namespace serrate
