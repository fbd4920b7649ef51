#include "cuda/runtime/pools.hpp"

#include "core/require.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/relaxed_capture.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate::cuda {
namespace {

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t as_event(void* event) { return static_cast<cudaEvent_t>(event); }
cudaMemPool_t as_pool(void* pool) { return static_cast<cudaMemPool_t>(pool); }

}  // namespace

bool is_capturing(void* stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(as_stream(stream), &capture);
  if (status == cudaErrorStreamCaptureImplicit) {
    cudaGetLastError();
    return true;
  }
  check(status, "query the stream");
  return capture != cudaStreamCaptureStatusNone;
}

void* create_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return event;
}

void destroy_event(void* event) noexcept {
  cudaEventDestroy(as_event(event));
  cudaGetLastError();
}

void record_event(void* event, void* stream) {
  check(cudaEventRecord(as_event(event), as_stream(stream)), "record an event");
}

bool is_event_done(void* event) {
  const RelaxedCapture relaxed;
  const cudaError_t status = cudaEventQuery(as_event(event));
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check(status, "query an event");
  return true;
}

void wait_in_stream(void* stream, void* event) {
  check(cudaStreamWaitEvent(as_stream(stream), as_event(event)), "order two streams");
}

MemoryPool::MemoryPool(const serrate_device_info& device) : device_bytes_(device.memory_bytes) {
  const int device_index = device.device_index;
  int supported = 0;
  check(cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, device_index), "describe the device");
  require_supported(supported != 0, "CUDA device {} has no memory pools; use the caching allocator", device_index);
  const RelaxedCapture relaxed;
  try {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device_index};
    cudaMemPool_t pool = nullptr;
    check(cudaMemPoolCreate(&pool, &properties), "create a memory pool");
    pool_ = pool;
    // By default a pool gives everything back at each synchronisation.
    uint64_t keep = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep), "set up a memory pool");
    event_ = create_event();
    shared_frees_ = create_stream();
    every_free_ = create_stream();
  } catch (...) {
    close();
    throw;
  }
}

MemoryPool::~MemoryPool() { close(); }

// CUDA puts off each of these until its pending work is done.
void MemoryPool::close() noexcept {
  const RelaxedCapture relaxed;
  for (void* stream : {every_free_, shared_frees_}) {
    if (stream != nullptr) discard_stream(stream);
  }
  if (event_ != nullptr) cudaEventDestroy(as_event(event_));
  if (pool_ != nullptr) cudaMemPoolDestroy(as_pool(pool_));
  cudaGetLastError();
}

void* MemoryPool::allocate(int64_t bytes, void* stream) {
  const RelaxedCapture relaxed;
  if (bytes > device_bytes_) throw_out_of_memory(bytes);  // The pool would take all that is free before it gave up.
  void* address = nullptr;
  const cudaError_t status =
      cudaMallocFromPoolAsync(&address, static_cast<size_t>(bytes), as_pool(pool_), as_stream(stream));
  if (status == cudaErrorMemoryAllocation) throw_out_of_memory(bytes);
  check(status, "allocate from a memory pool");
  return address;
}

void MemoryPool::release(void* address, std::span<void* const> streams) {
  const RelaxedCapture relaxed;
  const auto follow = [this](void* follower, void* leader) {
    record_event(event_, leader);
    wait_in_stream(follower, event_);
  };
  void* freeing = streams.size() == 1 ? streams[0] : shared_frees_;
  for (void* stream : streams) {
    if (stream != freeing) follow(freeing, stream);
  }
  check(cudaFreeAsync(address, as_stream(freeing)), "free into a memory pool");
  follow(every_free_, freeing);
}

void MemoryPool::trim(int64_t keep_bytes) {
  const RelaxedCapture relaxed;
  synchronize(every_free_);  // The driver gives back only what the host has seen freed.
  check(cudaMemPoolTrimTo(as_pool(pool_), static_cast<size_t>(keep_bytes)), "trim a memory pool");
  // It stops short of going below the mark, where the caller asked for no more than the mark.
  if (reserved_bytes() > keep_bytes) check(cudaMemPoolTrimTo(as_pool(pool_), 0), "trim a memory pool");
}

int64_t MemoryPool::reserved_bytes() const {
  const RelaxedCapture relaxed;
  uint64_t bytes = 0;
  check(cudaMemPoolGetAttribute(as_pool(pool_), cudaMemPoolAttrReservedMemCurrent, &bytes), "describe a memory pool");
  return static_cast<int64_t>(bytes);
}

}  // namespace serrate::cuda
