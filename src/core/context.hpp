#pragma once

#include <cstdint>

#include "core/fault.hpp"
#include "serrate/core.h"

namespace serrate {

class TuningTable;

// One device. Nothing here changes after creation, except the fault record and the tuning table.
struct Context {
  serrate_device_info device{};
  int64_t shared_bytes_per_block = 0;  // CUDA only: the most that a kernel may opt in to.
  int64_t shared_bytes_per_processor = 0;
  Fault* fault_record = nullptr;  // CUDA only: host memory that the device sees at the same address.
  TuningTable* tuning = nullptr;  // Owned, and thread-safe.

  bool is_cuda() const { return device.device_type == SERRATE_DEVICE_CUDA; }
  bool is_hopper() const { return device.path == SERRATE_PATH_HOPPER; }
  // Multiprocessors, or CPU threads.
  int processors() const { return static_cast<int>(device.processors); }
};

// Where one call runs. Its device is already selected.
struct Launch {
  const Context& context;
  void* stream = nullptr;
  FaultSink faults;
};

}  // namespace serrate
