#include "cuda/runtime/runtime.hpp"

#include <cstring>

#include "core/require.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/relaxed_capture.hpp"

namespace serrate::cuda {
namespace {

// Any driver of the toolkit's major version runs its machine code.
constexpr int kRequiredDriver = CUDART_VERSION / 1000 * 1000;

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }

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
  context.shared_bytes_per_block = shared_bytes;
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

int select_device(int index) {
  int previous = 0;
  check(cudaGetDevice(&previous), "find the current device");
  // Also when it is the same number: a new thread has no driver context until it selects one.
  check(cudaSetDevice(index), "select the device");
  return previous;
}

void restore_device(int index) noexcept { cudaSetDevice(index); }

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

void synchronize(void* stream) { check(cudaStreamSynchronize(as_stream(stream)), "finish the stream's work"); }

void destroy_stream(void* stream) { check(cudaStreamDestroy(as_stream(stream)), "destroy the stream"); }

}  // namespace serrate::cuda
