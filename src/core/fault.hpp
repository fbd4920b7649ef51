// Faults: bad values inside a tensor, which only the device that holds them can see.
#pragma once

#include <cstdint>

#include "core/host_device.hpp"

namespace serrate {

// Up to eight letters in an integer: how a kernel names an operation or a kind of fault without a shared table.
// The values reach users in `status` tensors, so a tag never changes.
template <int kSize>
constexpr int64_t tag(const char (&letters)[kSize]) {
  static_assert(kSize > 1 && kSize <= 9);
  int64_t value = 0;
  for (int i = kSize - 2; i >= 0; --i) value = value << 8 | letters[i];
  return value;
}

// Laid out as the public `status` tensor. The texts of both tags are in fault_text.cpp.
struct Fault {
  int64_t kind = 0;
  int64_t operation = 0;
  int64_t index = 0;
  int64_t value = 0;

  SERRATE_HOST_DEVICE explicit operator bool() const { return kind != 0; }
};

// Where a call's kernels write their first fault: the context's record or the call's `status`.
struct FaultSink {
  Fault* record = nullptr;
  int64_t operation = 0;
};

// Throws the Error that describes `fault`.
[[noreturn]] void throw_fault(const Fault& fault);

}  // namespace serrate
