// For one thread at a time.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#include "robustness/mock/cuda.hpp"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>

namespace {

MockCuda mock;

std::array<void*, 256> made;  // No container, since operator new may be failing too.
std::array<MockStream*, 256> streams;

cudaError_t request() {
  const int64_t number = mock.requests++;
  return number >= mock.first_refused && number <= mock.last_refused ? cudaErrorMemoryAllocation : cudaSuccess;
}

template <class Handle>
cudaError_t make(Handle* handle, size_t bytes = 1) {
  mock.wrong_contexts += mock.current == nullptr;
  if (const cudaError_t status = request()) return status;
  const auto free = std::ranges::find(made, nullptr);
  if (free == made.end()) return cudaErrorMemoryAllocation;
  *free = std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  *handle = static_cast<Handle>(*free);
  ++mock.live;
  return cudaSuccess;
}

// For what would end with a green context.
template <class Handle>
cudaError_t make_lasting(Handle* handle, size_t bytes = 1) {
  mock.wrong_contexts += mock.current != nullptr && mock.current->is_green;
  return make(handle, bytes);
}

cudaError_t destroy(void* handle) {
  mock.wrong_contexts += mock.current == nullptr;
  const auto found = std::ranges::find(made, handle);
  if (handle == nullptr || found == made.end()) {
    ++mock.bad_frees;
    return cudaErrorInvalidValue;
  }
  std::free(handle);
  *found = nullptr;
  --mock.live;
  return cudaSuccess;
}

template <class T, class Value>
cudaError_t answer(T* result, Value value) {
  *result = value;
  return cudaSuccess;
}

cudaError_t free_memory(void* address) {
  mock.early_frees += mock.is_busy;
  return destroy(address);
}

// Null for the handles of the default streams.
MockStream* as_mock(cudaStream_t stream) {
  return stream == cudaStreamLegacy || stream == cudaStreamPerThread ? nullptr : reinterpret_cast<MockStream*>(stream);
}

MockContext* context_of(cudaStream_t stream) {
  return as_mock(stream) == nullptr ? mock.current : as_mock(stream)->context;
}

cudaError_t work_in(MockContext* context) {
  mock.wrong_contexts += mock.current == nullptr;
  mock.worked_in = context;
  return answer(&mock.is_busy, true);
}

cudaError_t wait() { return answer(&mock.is_busy, false); }

CUresult launch(const CUlaunchConfig* config, CUfunction, void**, void**) {
  const cudaError_t status = request();
  return static_cast<CUresult>(status != cudaSuccess ? status : work_in(context_of(config->hStream)));
}

CUresult current_context(MockContext** context) { return static_cast<CUresult>(answer(context, mock.current)); }
CUresult select_context(MockContext* context) { return static_cast<CUresult>(answer(&mock.current, context)); }
CUresult current_device(int* device) { return static_cast<CUresult>(answer(device, mock.current->device)); }

CUresult owner_of(CUstream stream, MockContext** context, MockContext** green) {
  MockContext* owner = context_of(stream);
  if (owner == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (owner->is_green && stream == cudaStreamPerThread) return CUDA_ERROR_INVALID_HANDLE;
  *context = owner->is_green ? &mock.primary[owner->device] : owner;
  *green = owner->is_green ? owner : nullptr;
  return CUDA_SUCCESS;
}

CUresult encode_map(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*, const cuuint64_t*,
                    const cuuint32_t*, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                    CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

MockCuda* serrate_mock_cuda() { return &mock; }

// What nvcc's code calls as the library loads.
void** __cudaRegisterFatBinary(void*) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction(void**, const char*, char*, const char*, int, void*, void*, void*, void*, int*) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t status) { return status == cudaErrorMemoryAllocation ? "no memory" : "other"; }
const char* cudaGetErrorString(cudaError_t status) { return cudaGetErrorName(status); }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) { return answer(version, mock.driver_version); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, mock.devices); }
cudaError_t cudaSetDevice(int index) { return answer(&mock.current, &mock.primary[index]); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return answer(value, 227 * 1024); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {.name = "Mock", .totalGlobalMem = size_t{1} << 30};
  properties->major = mock.compute_capability / 10;
  properties->minor = mock.compute_capability % 10;
  properties->multiProcessorCount = 132;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** entry, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  const std::string_view name = symbol;
  return answer(entry, name == "cuLaunchKernelEx"         ? reinterpret_cast<void*>(launch)
                       : name == "cuTensorMapEncodeTiled" ? reinterpret_cast<void*>(encode_map)
                       : name == "cuCtxGetCurrent"        ? reinterpret_cast<void*>(current_context)
                       : name == "cuCtxSetCurrent"        ? reinterpret_cast<void*>(select_context)
                       : name == "cuCtxGetDevice"         ? reinterpret_cast<void*>(current_device)
                       : name == "cuStreamGetCtx"         ? reinterpret_cast<void*>(owner_of)
                                                          : nullptr);
}

cudaError_t cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return answer(kernel, static_cast<cudaKernel_t>(const_cast<void*>(function)));
}
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return answer(blocks, 1);
}

cudaError_t cudaMalloc(void** address, size_t bytes) { return make(address, bytes); }
cudaError_t cudaFree(void* address) { return free_memory(address); }
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) { return make_lasting(address, bytes); }
cudaError_t cudaFreeHost(void* address) { return free_memory(address); }
cudaError_t cudaMemGetInfo(size_t* available, size_t* total) { return answer(available, *total = 0); }
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps*) { return make(pool); }
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) { return destroy(pool); }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t, cudaMemPoolAttr, void* value) {
  return answer(static_cast<uint64_t*>(value), 0);
}
cudaError_t cudaMallocFromPoolAsync(void** address, size_t bytes, cudaMemPool_t, cudaStream_t) {
  return make(address, bytes);
}
cudaError_t cudaFreeAsync(void* address, cudaStream_t) { return destroy(address); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  std::memcpy(to, from, bytes);
  return work_in(context_of(stream));
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  std::memset(to, value, bytes);
  return work_in(context_of(stream));
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  return answer(&attributes->type, cudaMemoryTypeUnregistered);
}

cudaError_t cudaDeviceSynchronize() {
  ++mock.device_waits;
  mock.wrong_contexts += mock.current == nullptr || mock.current->is_green;
  const auto is_capturing = [](const MockStream* stream) { return stream != nullptr && stream->is_capturing; };
  if (!mock.has_unseen_capture && std::ranges::none_of(streams, is_capturing)) return wait();
  ++mock.ruined_captures;
  return cudaErrorStreamCaptureUnsupported;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const cudaError_t status = make_lasting(stream, sizeof(MockStream));
  if (status == cudaSuccess) *std::ranges::find(streams, nullptr) = new (*stream) MockStream{mock.current};
  return status;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  std::ranges::replace(streams, as_mock(stream), nullptr);
  return destroy(stream);
}
cudaError_t cudaStreamSynchronize(cudaStream_t) { return wait(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return make_lasting(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return wait(); }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const bool is_capturing = as_mock(stream) != nullptr && as_mock(stream)->is_capturing;
  return answer(status, is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return request(); }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) { return make(graph); }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t, unsigned long long) { return make(ready); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) { return destroy(ready); }
// A graph's kernels stay in the context that they were captured in.
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) {
  ++mock.graph_launches;
  if (const cudaError_t status = request()) return status;
  return work_in(&mock.primary[context_of(stream)->device]);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
