#include "cpu/device.hpp"

#include <omp.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>

#include "cpu/simd/instruction_set.hpp"

namespace serrate::cpu {
namespace {

// A forked child has none of its parent's OpenMP threads, and libgomp would wait for them for ever. So they are ended
// before each fork, and both processes start new ones when they need them.
[[gnu::constructor]] void survive_forks() {
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

}  // namespace

serrate_device_info describe_device() {
  serrate_device_info info{};
  info.struct_size = sizeof info;
  info.device_type = SERRATE_DEVICE_CPU;
  info.path = SERRATE_PATH_CPU;
  info.processors = omp_get_max_threads();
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
