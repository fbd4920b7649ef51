// One whole call of an operation.
#pragma once

#include "support/device_tensor.hpp"

namespace harness {

// Asks for the workspace's size, calls the operation with exactly that much poisoned workspace, waits, and polls for
// a fault. Returns the first error of any step, so bad offsets look the same on every back end.
template <class Query, class Operation, class Args>
Outcome run(const Backend& backend, Query workspace_size, Operation operation, const Args& args) {
  int64_t bytes = -1;
  if (serrate_error* error = workspace_size(backend.context, &args, &bytes)) return error;
  const DeviceTensor workspace = workspace_of(backend, bytes);
  Outcome outcome = operation(backend.context, &args, workspace.data(), bytes, backend.stream);
  if (outcome.code == SERRATE_OK) outcome = finish(backend);
  if (outcome.code != SERRATE_ERROR_DEVICE) CHECK(workspace.guards_intact());
  return outcome;
}

}  // namespace harness
