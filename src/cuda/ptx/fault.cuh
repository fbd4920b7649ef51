#pragma once

#include "core/fault.hpp"

namespace serrate::cuda {

// Records `fault` unless the sink already holds one.
//
// A negative `kind` claims the record, and the true one publishes it. The host frees it by storing 0 there, which a
// GPU's atomic operation does not respect: a failed one may put the old word back. As the host only ever replaces a
// published kind, the worst outcome is that it reads that fault again, in place of the one that found no room.
__device__ inline void report_fault(const FaultSink& sink, const Fault& fault) {
  if (atomicCAS(reinterpret_cast<unsigned long long*>(&sink.record->kind), 0, ~0ULL) != 0) return;
  volatile Fault& record = *sink.record;
  record.operation = sink.operation;
  record.index = fault.index;
  record.value = fault.value;
  __threadfence_system();  // The host reads the rest as soon as it sees `kind`.
  record.kind = fault.kind;
}

}  // namespace serrate::cuda
