#include "cuda/runtime/runtime.hpp"

#include <cstring>

#include "core/require.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/driver.hpp"
#include "cuda/runtime/relaxed_capture.hpp"

namespace serrate::cuda {
namespace {

// Any driver of the toolkit's major version runs its machine code.
constexpr int kRequiredDriver = CUDART_VERSION / 1000 * 1000;

// All that sm_86, sm_89 and sm_120 give a block. The portable path keeps to it on every card, so that any can test it.
constexpr int kPortableSharedBytes = 99 * 1024;

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }

// The run-time cannot put back a context that is not a primary one, or none. Selecting the caller's device again would
// also start that device, which takes its memory, and fails if another process has it to itself.
struct DriverContexts {
  decltype(cuCtxGetCurrent)* get = find_in_driver<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set = find_in_driver<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

const DriverContexts& driver_contexts() {
  static const DriverContexts entries;
  return entries;
}

CUcontext current_driver_context() {
  CUcontext context = nullptr;
  check(static_cast<cudaError_t>(driver_contexts().get(&context)), "find the current device");
  return context;
}

}  // namespace

void throw_cuda_error(cudaError_t status, const char* action) {
  cudaGetLastError();  // Or a later call would report it again.
  fail(status == cudaErrorMemoryAllocation ? SERRATE_ERROR_OUT_OF_MEMORY : SERRATE_ERROR_DEVICE,
       "CUDA failed to {}: {} ({})", action, cudaGetErrorString(status), cudaGetErrorName(status));
}

void throw_out_of_memory(int64_t bytes) {
  cudaGetLastError();
  size_t available = 0;
  size_t total = 0;
  cudaMemGetInfo(&available, &total);
  fail(SERRATE_ERROR_OUT_OF_MEMORY, "cannot allocate {} bytes; the device has {} free of {}", bytes, available, total);
}

serrate_cuda_info describe_driver() {
  int version = 0;
  int count = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version < kRequiredDriver ||
      cudaGetDeviceCount(&count) != cudaSuccess) {
    cudaGetLastError();
    count = 0;
  }
  return {sizeof(serrate_cuda_info), count, version, kRequiredDriver};
}

serrate_device_info describe_device(int index) {
  const serrate_cuda_info driver = describe_driver();
  if (driver.driver_version == 0) fail(SERRATE_ERROR_UNAVAILABLE, "no NVIDIA driver is installed");
  if (driver.driver_version < kRequiredDriver) {
    fail(SERRATE_ERROR_UNAVAILABLE, "the NVIDIA driver supports CUDA {}.{}; this library needs {}.0 or later",
         driver.driver_version / 1000, driver.driver_version % 1000 / 10, kRequiredDriver / 1000);
  }
  if (index < 0 || index >= driver.device_count) {
    fail(SERRATE_ERROR_UNAVAILABLE, "device_index is {}; this process sees {} CUDA devices", index,
         driver.device_count);
  }
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "describe the device");
  serrate_device_info info{};
  info.struct_size = sizeof info;
  info.device_type = SERRATE_DEVICE_CUDA;
  info.device_index = index;
  info.compute_capability = 10 * properties.major + properties.minor;
  info.path = info.compute_capability == 90   ? SERRATE_PATH_HOPPER
              : info.compute_capability >= 80 ? SERRATE_PATH_PORTABLE
                                              : SERRATE_PATH_NONE;
  info.processors = properties.multiProcessorCount;
  info.memory_bytes = static_cast<int64_t>(properties.totalGlobalMem);
  static_assert(sizeof info.name == sizeof properties.name);
  std::memcpy(info.name, properties.name, sizeof info.name - 1);
  return info;
}

void open_context(Context& context) {
  int shared_bytes = 0;
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, context.device.device_index),
        "describe the device");
  context.shared_bytes_per_block = context.is_hopper() ? shared_bytes : lesser(shared_bytes, kPortableSharedBytes);
  const RelaxedCapture relaxed;
  void* record = nullptr;
  check(cudaHostAlloc(&record, sizeof(Fault), cudaHostAllocMapped), "allocate the fault record");
  context.fault_record = new (record) Fault;
}

void close_context(const Context& context) noexcept {
  const RelaxedCapture relaxed;
  cudaFreeHost(context.fault_record);  // Waits for the kernels that may still write to it.
  cudaGetLastError();
}

std::optional<void*> select_device(int index) {
  CUcontext previous = current_driver_context();
  check(cudaSetDevice(index), "select the device");
  // To a thread with no context, the run-time gives that of device 0 anyway.
  if (previous == nullptr ? index == 0 : previous == current_driver_context()) return {};
  return previous;
}

void restore_driver_context(void* context) noexcept { driver_contexts().set(static_cast<CUcontext>(context)); }

void* allocate(int64_t bytes) {
  const RelaxedCapture relaxed;
  void* address = nullptr;
  const cudaError_t status = cudaMalloc(&address, static_cast<size_t>(bytes));
  if (status == cudaErrorMemoryAllocation) throw_out_of_memory(bytes);
  check(status, "allocate memory");
  return address;
}

void release(void* address) noexcept {
  const RelaxedCapture relaxed;
  cudaFree(address);
  cudaGetLastError();
}

void copy(void* destination, const void* source, int64_t bytes, Copy direction, void* stream) {
  const cudaMemcpyKind kind = direction == Copy::kToDevice ? cudaMemcpyHostToDevice
                              : direction == Copy::kToHost ? cudaMemcpyDeviceToHost
                                                           : cudaMemcpyDeviceToDevice;
  check(cudaMemcpyAsync(destination, source, static_cast<size_t>(bytes), kind, as_stream(stream)), "copy");
  if (direction == Copy::kToHost) synchronize(stream);
}

void fill(void* destination, int value, int64_t bytes, void* stream) {
  check(cudaMemsetAsync(destination, value, static_cast<size_t>(bytes), as_stream(stream)), "fill memory");
}

void* create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return stream;
}

void synchronize(void* stream) {
  const RelaxedCapture relaxed;
  check(cudaStreamSynchronize(as_stream(stream)), "finish the stream's work");
}

void destroy_stream(void* stream) { check(cudaStreamDestroy(as_stream(stream)), "destroy the stream"); }

}  // namespace serrate::cuda
