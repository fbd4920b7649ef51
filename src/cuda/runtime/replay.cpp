#include "cuda/runtime/replay.hpp"

#include "cuda/runtime/check.hpp"
#include "cuda/runtime/relaxed_capture.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate::cuda {

std::shared_ptr<void> capture_graph(void* stream, const std::function<void()>& enqueue) {
  const auto captured = static_cast<cudaStream_t>(stream);
  begin_capture(stream, Capture::kRelaxed);
  bool is_whole = true;
  try {
    enqueue();
  } catch (const std::exception&) {
    is_whole = false;  // The caller now enqueues the work itself, and meets any error that is real.
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  is_whole = cudaStreamEndCapture(captured, &graph) == cudaSuccess && is_whole &&
             cudaGraphInstantiate(&ready, graph) == cudaSuccess;
  if (graph != nullptr) cudaGraphDestroy(graph);
  cudaGetLastError();
  if (!is_whole) return nullptr;
  // A graph that is still running is freed when it ends.
  return {ready, [](void* handle) { cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(handle)); }};
}

void launch_graph(void* graph, void* stream) {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), static_cast<cudaStream_t>(stream)), "launch a graph");
}

std::shared_ptr<void> allocate_mapped(int64_t bytes) {
  const RelaxedCapture relaxed;
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, static_cast<size_t>(bytes), cudaHostAllocMapped), "allocate pinned memory");
  return {memory, release_mapped};
}

bool is_pinned(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "describe an address");
  return attributes.type != cudaMemoryTypeUnregistered;
}

void enqueue_download(void* destination, const void* source, int64_t bytes, void* stream) {
  check(cudaMemcpyAsync(destination, source, static_cast<size_t>(bytes), cudaMemcpyDeviceToHost,
                        static_cast<cudaStream_t>(stream)),
        "copy");
}

void wait_for_event(void* event) {
  const RelaxedCapture relaxed;
  check(cudaEventSynchronize(static_cast<cudaEvent_t>(event)), "wait for an event");
}

}  // namespace serrate::cuda
