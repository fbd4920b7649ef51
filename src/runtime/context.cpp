#include "runtime/context.hpp"

#include <atomic>

#include "core/fork.hpp"
#include "core/require.hpp"
#include "core/tuning/table.hpp"
#include "cpu/device.hpp"
#include "cpu/threads/cores.hpp"
#include "cuda/runtime/runtime.hpp"
#include "runtime/transfers.hpp"

namespace serrate {
namespace {

serrate_device_info choose_device(const serrate_context_options& options) {
  if (options.device_type != SERRATE_DEVICE_DEFAULT) return describe_device(options.device_type, options.device_index);
  if (options.device_index != 0) return describe_device(SERRATE_DEVICE_CUDA, options.device_index);
  for (int32_t index = 0; index < describe_cuda().device_count; ++index) {
    const serrate_device_info info = describe_device(SERRATE_DEVICE_CUDA, index);
    if (info.path != SERRATE_PATH_NONE) return info;
  }
  return cpu::describe_device();
}

struct OpenContext : Context {
  Context host;
};

void close_context(const OpenContext* context) noexcept {
  if constexpr (cuda::kBuilt) {
    if (context->fault_record != nullptr) cuda::close_context(*context);
  }
  delete context->tuning;
  delete context;
}

}  // namespace

serrate_cuda_info describe_cuda() {
  if constexpr (cuda::kBuilt) return cuda::describe_driver();
  return {sizeof(serrate_cuda_info), 0, 0, 0};
}

serrate_device_info describe_device(int32_t device_type, int32_t device_index) {
  if (device_type == SERRATE_DEVICE_CPU) {
    require(device_index == 0, "device_index is {}; the CPU is device 0", device_index);
    return cpu::describe_device();
  }
  require(device_type == SERRATE_DEVICE_CUDA, "device_type is {}; it must be SERRATE_DEVICE_CPU or SERRATE_DEVICE_CUDA",
          device_type);
  if constexpr (cuda::kBuilt) return cuda::describe_device(device_index);
  fail(SERRATE_ERROR_UNAVAILABLE, "this library was built without CUDA");
}

std::shared_ptr<const Context> open_context(const serrate_context_options& options) {
  require(options.threads >= 0 && options.threads <= cpu::kMaxThreads,
          "threads is {}; it must be 0 (the default) to {}", options.threads, cpu::kMaxThreads);
  const std::shared_ptr<OpenContext> context(new OpenContext{{.device = choose_device(options)}, {}}, close_context);
  context->tuning = new TuningTable;
  serrate_device_info& device = context->device;
  context->host.device = context->is_cuda() ? cpu::describe_device() : device;
  if (options.threads > 0) context->host.device.processors = options.threads;
  if (!context->is_cuda()) {
    device = context->host.device;
    return context;
  }
  if constexpr (cuda::kBuilt) {
    cuda::require_usable(device);
    if (options.force_portable != 0) device.path = SERRATE_PATH_PORTABLE;
    const DeviceScope scope(*context);
    cuda::open_context(*context);
  }
  return context;
}

const Context& host_side(const std::shared_ptr<const Context>& context) {
  return static_cast<const OpenContext&>(*context).host;
}

Fault take_fault(const Context& context) {
  Fault* record = context.fault_record;
  if (record == nullptr) return {};
  // The other side is report_fault() in cuda/ptx/fault.cuh.
  std::atomic_ref kind(record->kind);
  if (kind.load(std::memory_order_relaxed) <= 0) return {};
  static Mutex takers;
  const std::lock_guard lock(takers);
  const int64_t taken = kind.load(std::memory_order_acquire);
  if (taken <= 0) return {};
  const Fault fault{taken, record->operation, record->index, record->value};
  kind.store(0, std::memory_order_release);
  return fault;
}

DeviceScope::DeviceScope(const Context& context) {
  SERRATE_IF_CUDA (context) scope_.emplace(context.device.device_index);
}

DeviceScope::DeviceScope(const Context& context, [[maybe_unused]] void* stream) {
  SERRATE_IF_CUDA (context) scope_.emplace(context.device.device_index, stream);
}

}  // namespace serrate
