// A validated round call, and the rounding of one value, which both back ends share.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/problems/strided_rows.hpp"

namespace serrate {

struct Rounding {
  int32_t decimals = 0;
  bool ties_to_even = false;
  double power = 1;        // 10^|decimals| is power * extra_power, since it may be too large for one float64.
  double extra_power = 1;  // Above 1 only where float64's smallest values still have digits to lose.
  double largest = 0;      // The greatest finite value of a float type.
  uint64_t unit = 1;       // 10^-decimals for an integer type; 0 if that does not fit.

  template <class T>
  SERRATE_HOST_DEVICE T operator()(T value) const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(of_integer(value, std::numeric_limits<T>::max()));
    } else if constexpr (std::is_same_v<T, double>) {
      return of_float(value);
    } else {
      const auto single = static_cast<float>(value);
      return static_cast<T>(decimals == 0 ? to_whole(single) : static_cast<float>(of_float(single)));
    }
  }

 private:
  template <class Real>
  SERRATE_HOST_DEVICE Real to_whole(Real value) const {
    return ties_to_even ? std::rint(value) : std::round(value);
  }

  SERRATE_HOST_DEVICE double of_float(double value) const {
    const double scaled = decimals >= 0 ? value * power * extra_power : value / power;
    // From 2^52 on there is no fraction to lose. NaN and the infinities leave here too.
    if (!(std::fabs(scaled) < 0x1p52)) return value;
    const double whole = to_whole(scaled);
    if (whole == 0) return whole;
    if (decimals < 0) return std::copysign(std::fmin(std::fabs(whole) * power, largest), value);
    return extra_power == 1 ? whole / power : whole / power / extra_power;
  }

  // `most` is the greatest value of the type.
  SERRATE_HOST_DEVICE int64_t of_integer(int64_t value, uint64_t most) const {
    if (unit == 0) return 0;
    const bool is_negative = value < 0;
    const uint64_t size = is_negative ? -static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
    const uint64_t units = size / unit;
    const uint64_t below = size - units * unit;
    const uint64_t above = unit - below;
    const bool goes_up = below > above || (below == above && (!ties_to_even || units % 2 == 1));
    const uint64_t rounded = lesser(goes_up ? size + above : size - below, most + (is_negative ? 1 : 0));
    return static_cast<int64_t>(is_negative ? -rounded : rounded);
  }
};

struct RoundProblem {
  int64_t rows = 0;
  int64_t width = 0;
  StridedRows x, out;
  Rounding rounding;
};

}  // namespace serrate
