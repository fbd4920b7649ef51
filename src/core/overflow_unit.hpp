#pragma once

namespace serrate {

// What a norm multiplies a row by when the sum of its squares overflows. After that, 2^40 of the largest values fit,
// and the least sum that overflowed is still far from underflow.
template <class Real>
inline constexpr Real kOverflowUnit = static_cast<Real>(sizeof(Real) == sizeof(float) ? 0x1p-86 : 0x1p-540);

}  // namespace serrate
