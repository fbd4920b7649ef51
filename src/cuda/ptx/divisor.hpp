#pragma once

#include <bit>
#include <cstdint>

#include "core/host_device.hpp"

namespace serrate::cuda {

// A positive number that the host prepares, so that a kernel divides by it in three instructions rather than 25.
class Divisor {
 public:
  Divisor() = default;
  Divisor(int32_t value)  // NOLINT(google-explicit-constructor): it stands in for the number.
      : value_(value),
        shift_(std::bit_width(static_cast<uint32_t>(value - 1))),
        multiplier_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1)) {}

  SERRATE_HOST_DEVICE operator int32_t() const { return value_; }  // NOLINT(google-explicit-constructor)

  // For dividends below 2^31.
  SERRATE_HOST_DEVICE uint32_t divide(uint32_t dividend) const {
    return (static_cast<uint32_t>(uint64_t{dividend} * multiplier_ >> 32) + dividend) >> shift_;
  }
  SERRATE_HOST_DEVICE uint32_t divide_up(uint32_t dividend) const { return divide(dividend + value_ - 1); }

 private:
  int32_t value_ = 1;
  uint32_t shift_ = 0;
  uint32_t multiplier_ = 1;
};

}  // namespace serrate::cuda
