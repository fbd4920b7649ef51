#include "cuda/runtime/runtime.hpp"

#include <cstring>

#include "core/require.hpp"
#include "cuda/runtime/architectures.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/pools.hpp"
#include "cuda/runtime/relaxed_capture.hpp"

namespace serrate::cuda {
namespace {

constexpr int kRequiredDriver = least_driver(CUDART_VERSION);

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }

bool is_page_locked(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "describe host memory");
  return attributes.type == cudaMemoryTypeHost;
}

PathChoice path_of(int compute_capability, int driver_version) {
  return choose_path({{SERRATE_MACHINE_CODE}, SERRATE_HAS_PTX, CUDART_VERSION}, compute_capability, driver_version);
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
    fail(SERRATE_ERROR_UNAVAILABLE, "the NVIDIA driver supports CUDA {}; this library needs {} or later",
         version_text(driver.driver_version), version_text(kRequiredDriver));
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
  info.path = path_of(info.compute_capability, driver.driver_version).path;
  info.processors = properties.multiProcessorCount;
  info.memory_bytes = static_cast<int64_t>(properties.totalGlobalMem);
  static_assert(sizeof info.name == sizeof properties.name);
  std::memcpy(info.name, properties.name, sizeof info.name - 1);
  return info;
}

void require_usable(const serrate_device_info& device) {
  if (device.path != SERRATE_PATH_NONE) return;
  fail(SERRATE_ERROR_UNSUPPORTED, "{} has compute capability {}.{}; {}", device.name, device.compute_capability / 10,
       device.compute_capability % 10, path_of(device.compute_capability, describe_driver().driver_version).refusal);
}

void open_context(Context& context) {
  int shared_bytes = 0;
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, context.device.device_index),
        "describe the device");
  context.shared_bytes_per_block = shared_bytes;
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor, context.device.device_index),
        "describe the device");
  context.shared_bytes_per_processor = shared_bytes;
  const RelaxedCapture relaxed;
  void* record = nullptr;
  check(cudaHostAlloc(&record, sizeof(Fault), cudaHostAllocMapped), "allocate the fault record");
  context.fault_record = new (record) Fault;
}

void close_context(const Context& context) noexcept {
  // Kernels on any stream may still write to it.
  release_after_device(context.device.device_index, context.fault_record, release_mapped);
}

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

void release_mapped(void* address) noexcept {
  const RelaxedCapture relaxed;
  cudaFreeHost(address);
  cudaGetLastError();
}

void copy(void* destination, const void* source, int64_t bytes, Copy direction, void* stream) {
  const cudaMemcpyKind kind = direction == Copy::kToHost     ? cudaMemcpyDeviceToHost
                              : direction == Copy::kOnDevice ? cudaMemcpyDeviceToDevice
                                                             : cudaMemcpyHostToDevice;
  check(cudaMemcpyAsync(destination, source, static_cast<size_t>(bytes), kind, as_stream(stream)), "copy");
  if (direction == Copy::kToHost) synchronize(stream);
  // CUDA says only that it may have read pageable memory by now. A graph reads its source at each replay.
  if (direction == Copy::kToDevice && !is_capturing(stream) && !is_page_locked(source)) synchronize(stream);
}

void fill(void* destination, int value, int64_t bytes, void* stream) {
  check(cudaMemsetAsync(destination, value, static_cast<size_t>(bytes), as_stream(stream)), "fill memory");
}

void synchronize(void* stream) {
  const RelaxedCapture relaxed;
  check(cudaStreamSynchronize(as_stream(stream)), "finish the stream's work");
}

void release_after_stream(void* address, void* stream) noexcept {
  const RelaxedCapture relaxed;
  cudaStreamSynchronize(as_stream(stream));  // After a failure the device runs nothing more.
  release(address);
}

}  // namespace serrate::cuda
