#pragma once

#include "core/context.hpp"

namespace serrate::cpu {

serrate_device_info describe_device();

// Writes the fault to the call's status, if it has one, and throws it.
[[noreturn]] void report_fault(const Launch& launch, Fault fault);

}  // namespace serrate::cpu
