#include "support/graph.hpp"

#include <stdexcept>

#if SERRATE_WITH_CUDA
#include <cuda_runtime_api.h>
#include <unistd.h>

namespace harness {
namespace {

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(text("CUDA: %s", cudaGetErrorString(status)));
}

cudaStream_t stream_of(const Backend& backend) { return static_cast<cudaStream_t>(backend.stream); }

}  // namespace

Graph::Graph(const Backend& backend, const std::function<void()>& enqueue) : backend_(backend) {
  check_cuda(cudaStreamBeginCapture(stream_of(backend), cudaStreamCaptureModeGlobal));
  cudaGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    cudaStreamEndCapture(stream_of(backend), &graph);  // Later cases use the stream too.
    throw;
  }
  check_cuda(cudaStreamEndCapture(stream_of(backend), &graph));
  cudaGraphExec_t executable = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphDestroy(graph);
  check_cuda(status);
  executable_ = {executable, cudaGraphExecDestroy};
}

Outcome Graph::replay() const {
  check_cuda(cudaGraphLaunch(static_cast<cudaGraphExec_t>(executable_.get()), stream_of(backend_)));
  return finish(backend_);
}

void enqueue_delay(const Backend& backend, int milliseconds) {
  const cudaHostFn_t sleep_once = [](void*) { usleep(1000); };
  for (int i = 0; i < milliseconds; ++i) check_cuda(cudaLaunchHostFunc(stream_of(backend), sleep_once, nullptr));
}

}  // namespace harness

#else

namespace harness {

constexpr const char* kNoCuda = "this test case needs a GPU, and the build has no CUDA";

Graph::Graph(const Backend&, const std::function<void()>&) { throw std::logic_error(kNoCuda); }

Outcome Graph::replay() const { return finish(backend_); }

void enqueue_delay(const Backend&, int) { throw std::logic_error(kNoCuda); }

}  // namespace harness

#endif
