#pragma once

#include "core/fault.hpp"

namespace serrate::cuda {

// Records `fault` unless the sink already holds one.
__device__ inline void report_fault(const FaultSink& sink, const Fault& fault) {
  if (atomicCAS(reinterpret_cast<unsigned long long*>(&sink.record->operation), 0, sink.operation) != 0) return;
  volatile Fault& record = *sink.record;
  record.index = fault.index;
  record.value = fault.value;
  __threadfence_system();  // The host reads the rest as soon as it sees `kind`.
  record.kind = fault.kind;
}

}  // namespace serrate::cuda
