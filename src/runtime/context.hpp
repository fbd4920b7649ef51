#pragma once

#include <memory>
#include <optional>

#include "core/context.hpp"
#include "cuda/runtime/contexts.hpp"

namespace serrate {

serrate_cuda_info describe_cuda();
serrate_device_info describe_device(int32_t device_type, int32_t device_index);

// Whatever is made from a context holds a share of it.
std::shared_ptr<const Context> open_context(const serrate_context_options& options);

// Returns and clears the fault that the device has recorded, if any.
Fault take_fault(const Context& context);

// Makes a CUDA context's device current for a scope, then restores the caller's. Give it the caller's stream, if any.
class DeviceScope {
 public:
  explicit DeviceScope(const Context& context);
  DeviceScope(const Context& context, void* stream);

 private:
  std::optional<cuda::ContextScope> scope_;
};

}  // namespace serrate
