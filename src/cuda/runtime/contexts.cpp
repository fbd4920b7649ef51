#include "cuda/runtime/contexts.hpp"

#include <atomic>

#include "cuda/runtime/driver.hpp"

namespace serrate::cuda {
namespace {

// The run-time cannot put back a context that is not a primary one, or none. Selecting the caller's device again would
// also start that device, which takes its memory, and fails if another process has it to itself.
struct Driver {
  decltype(cuCtxGetCurrent)* get = find_in_driver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set = find_in_driver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  CUresult (*get_device)(CUdevice*) = find_in_driver<CUresult(CUdevice*)>("cuCtxGetDevice");
  decltype(cuStreamGetCtx_v2)* owner_of = find_in_driver<decltype(cuStreamGetCtx_v2)>("cuStreamGetCtx", 12050);
};

const Driver& driver() {
  static const Driver entries;
  return entries;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  check(driver().get(&context), "find the current context");
  return context;
}

// Before CUDA 13, only the current context can be asked.
CUdevice device_of(CUcontext context) {
  CUcontext callers = current_context();
  if (context != callers) check(driver().set(context), "select a context");
  CUdevice device = 0;
  const CUresult status = driver().get_device(&device);
  if (context != callers) check(driver().set(callers), "restore the current context");
  check(status, "find a context's device");
  return device;
}

struct Owner {
  CUcontext context = nullptr;
  CUgreenCtx green = nullptr;
};

Owner owner_of(void* stream) {
  Owner owner;
  check(driver().owner_of(static_cast<CUstream>(stream), &owner.context, &owner.green), "find the stream's context");
  return owner;
}

// Starts the device the first time. The handle then stays the same, even across a reset.
CUcontext primary_context(int index) {
  constexpr int kRememberedDevices = 64;
  static std::atomic<CUcontext> remembered[kRememberedDevices];
  CUcontext primary = index < kRememberedDevices ? remembered[index].load(std::memory_order_acquire) : nullptr;
  if (primary != nullptr) return primary;
  CUcontext callers = current_context();
  check(cudaSetDevice(index), "select the device");
  primary = current_context();
  if (primary != callers) check(driver().set(callers), "restore the current context");
  if (index < kRememberedDevices) remembered[index].store(primary, std::memory_order_release);
  return primary;
}

bool is_default(void* stream) { return stream == nullptr || stream == cudaStreamLegacy || is_per_thread(stream); }

bool is_beside(CUcontext context, CUcontext primary) {
  return context != primary && context != nullptr && device_of(context) == device_of(primary);
}

void require_own(void* stream, CUcontext primary, int index) {
  const Owner owner = owner_of(stream);
  if (owner.context == primary) return;
  require(device_of(owner.context) == device_of(primary), "stream is on CUDA device {}; the context is on device {}",
          device_of(owner.context), index);
  require_supported(owner.green != nullptr,
                    "stream belongs to a context from cuCtxCreate; it must be of the device's primary context or of a "
                    "green context");
}

}  // namespace

ContextScope::ContextScope(int index) { enter(primary_context(index), current_context()); }

ContextScope::ContextScope(int index, void* stream) {
  CUcontext primary = primary_context(index);
  CUcontext current = current_context();
  if (is_default(stream) && is_beside(current, primary)) {
    require_supported(is_green(nullptr),
                      "stream is a default stream of the current context, which is from cuCtxCreate; pop that context, "
                      "or pass a stream of the device's primary context or of a green context");
    require_supported(!is_per_thread(stream), "stream is cudaStreamPerThread, which a green context does not have");
    return;
  }
  enter(primary, current);
  try {
    if (!is_default(stream)) require_own(stream, primary, index);
  } catch (...) {
    leave();
    throw;
  }
}

void ContextScope::leave() noexcept {
  if (restored_) driver().set(static_cast<CUcontext>(*restored_));
}

void ContextScope::enter(void* context, void* current) {
  if (context == current) return;
  check(driver().set(static_cast<CUcontext>(context)), "select the device");
  restored_ = current;
}

bool is_green(void* stream) { return !is_per_thread(stream) && owner_of(stream).green != nullptr; }

bool is_per_thread(void* stream) { return stream == cudaStreamPerThread; }

bool is_foreign_default(int index, void* stream) {
  return is_default(stream) && is_beside(current_context(), primary_context(index));
}

}  // namespace serrate::cuda
