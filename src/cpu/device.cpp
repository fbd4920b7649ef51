#include "cpu/device.hpp"

#include <unistd.h>

#include <cstdio>

#include "cpu/simd/instruction_set.hpp"
#include "cpu/threads/cores.hpp"

namespace serrate::cpu {

serrate_device_info describe_device() {
  serrate_device_info info{};
  info.struct_size = sizeof info;
  info.device_type = SERRATE_DEVICE_CPU;
  info.path = SERRATE_PATH_CPU;
  info.processors = default_threads();
  info.memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::snprintf(info.name, sizeof info.name, "%s", name_of(instruction_set()));
  return info;
}

void report_fault(const Launch& launch, Fault fault) {
  fault.operation = launch.faults.operation;
  if (launch.faults.record != nullptr) *launch.faults.record = fault;
  throw_fault(fault);
}

}  // namespace serrate::cpu
