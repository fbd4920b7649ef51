#pragma once

#include <memory>
#include <optional>

#include "core/context.hpp"

namespace serrate {

serrate_cuda_info describe_cuda();
serrate_device_info describe_device(int32_t device_type, int32_t device_index);

// Whatever is made from a context holds a share of it.
std::shared_ptr<const Context> open_context(const serrate_context_options& options);

// Returns and clears the fault that the device has recorded, if any.
Fault take_fault(const Context& context);

// Makes a CUDA context's device current for a scope, then restores the caller's.
class DeviceScope {
 public:
  explicit DeviceScope(const Context& context);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  std::optional<void*> restored_;
};

}  // namespace serrate
