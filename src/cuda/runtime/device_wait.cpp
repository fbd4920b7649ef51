#include "cuda/runtime/device_wait.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <shared_mutex>
#include <unordered_set>

#include "core/fork.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/contexts.hpp"
#include "cuda/runtime/relaxed_capture.hpp"

namespace serrate::cuda {
namespace {

struct Release {
  void* address;
  void (*free)(void*) noexcept;
};

struct State {
  // Each wait has a share, and the start of a capture has it alone. A fork need not wait: its child has no CUDA.
  std::shared_mutex waits;
  Mutex mutex;  // For the rest.
  std::unordered_set<cudaStream_t> streams;
  std::map<int, std::list<Release>> overdue;  // By device.
};

// Never destroyed: a collector's thread may free buffers while the process exits.
State& state() {
  alignas(State) static char storage[sizeof(State)];
  static auto* const instance = new (storage) State;
  return *instance;
}

bool shows_capture(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(stream, &capture);
  return status == cudaSuccess ? capture != cudaStreamCaptureStatusNone : status == cudaErrorStreamCaptureImplicit;
}

bool sees_capture() {
  const std::lock_guard lock(state().mutex);
  return shows_capture(cudaStreamLegacy) || std::ranges::any_of(state().streams, shows_capture);
}

cudaError_t forget_and_destroy(void* stream) {
  {
    const std::lock_guard lock(state().mutex);
    state().streams.erase(static_cast<cudaStream_t>(stream));
  }
  return cudaStreamDestroy(static_cast<cudaStream_t>(stream));
}

// Only what was overdue before the wait began may go after it.
void release_in_order(int index, const Release* latest) noexcept {
  try {
    const ContextScope scope(index);
    std::list<Release> due;
    {
      const std::lock_guard lock(state().mutex);
      if (auto entry = state().overdue.extract(index)) due = std::move(entry.mapped());
    }
    if (due.empty() && latest == nullptr) return;
    if (wait_for_device()) {
      if (latest != nullptr) latest->free(latest->address);
      for (const Release& release : due) release.free(release.address);
      return;
    }
    if (latest != nullptr) due.push_back(*latest);
    const std::lock_guard lock(state().mutex);
    std::list<Release>& overdue = state().overdue[index];
    overdue.splice(overdue.end(), due);
  } catch (const std::exception&) {  // The process is exiting, or has no memory to note a release. It is never early.
  }
}

}  // namespace

void* create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  try {
    const std::lock_guard lock(state().mutex);
    state().streams.insert(stream);
  } catch (...) {
    cudaStreamDestroy(stream);
    throw;
  }
  return stream;
}

void destroy_stream(void* stream) { check(forget_and_destroy(stream), "destroy the stream"); }

void discard_stream(void* stream) noexcept {
  forget_and_destroy(stream);
  cudaGetLastError();
}

void begin_capture(void* stream, Capture mode) {
  const std::lock_guard lock(state().waits);
  check(cudaStreamBeginCapture(static_cast<cudaStream_t>(stream), mode == Capture::kRelaxed
                                                                      ? cudaStreamCaptureModeRelaxed
                                                                      : cudaStreamCaptureModeThreadLocal),
        "begin a graph");
}

bool wait_for_device() noexcept {
  const std::shared_lock lock(state().waits);
  const RelaxedCapture relaxed;
  const cudaError_t status = sees_capture() ? cudaErrorStreamCaptureUnsupported : cudaDeviceSynchronize();
  cudaGetLastError();
  // After any other failure the device runs nothing more, and the next call on it says why.
  return status < cudaErrorStreamCaptureUnsupported || status > cudaErrorStreamCaptureWrongThread;
}

void release_after_device(int index, void* address, void (*free)(void*) noexcept) noexcept {
  const Release release{address, free};
  release_in_order(index, &release);
}

void release_overdue(int index) noexcept { release_in_order(index, nullptr); }

}  // namespace serrate::cuda
