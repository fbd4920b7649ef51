#include "cuda/gemm/tuning/trial.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/require.hpp"
#include "cuda/runtime/check.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate::cuda {
namespace {

std::shared_ptr<void> timing_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "create an event");
  return {event, cudaEventDestroy};
}

// How far two right results may be apart, as a share of the largest.
float tolerance(const LinearProblem& problem) {
  if (problem.out_dtype == DType::kBFloat16) return 0x1p-6F;
  if (problem.out_dtype == DType::kFloat16 || problem.allow_tf32 || problem.dtype == DType::kFloat8) return 0x1p-9F;
  return problem.is_exact() ? 0 : 0x1p-15F;
}

int64_t out_bytes(const LinearProblem& problem) { return problem.rows * problem.columns * size_of(problem.out_dtype); }

}  // namespace

Trial::Trial(const Context& context, const LinearProblem& shape)
    : stream_(create_stream(), discard_stream),
      start_(timing_event()),
      end_(timing_event()),
      launch_{context, stream_.get(), {}} {
  Arena counter;
  plan_linear(context, shape, counter);
  Arena arena(allocate_scratch(counter.bytes_needed()), counter.bytes_needed());
  plan_ = plan_linear(context, shape, arena);

  // These sizes keep the results near 1.
  const float weight_size = 2 / std::sqrt(static_cast<float>(shape.depth));
  LinearProblem copy = shape;
  if (shape.bias) copy.bias.data = random(shape.bias.dtype, shape.columns, 1);
  if (shape.row_scale) copy.row_scale.data = random(DType::kFloat32, shape.rows, 0x1p-6F);
  if (shape.column_scale) copy.column_scale.data = random(DType::kFloat32, shape.columns, weight_size * 0x1p-6F);
  constexpr int64_t kBeyondCacheBytes = int64_t{128} << 20;
  constexpr int64_t kMostCopies = 16;
  const int64_t operand_bytes = (shape.rows + shape.columns) * shape.depth * size_of(shape.dtype);
  const int64_t copies = lesser(ceil_div(kBeyondCacheBytes, operand_bytes + out_bytes(shape) / 4), kMostCopies);
  for (int64_t i = 0; i < copies; ++i) {
    copy.x.data = random(shape.dtype, shape.rows * shape.depth, 1);
    copy.weight.data = random(shape.dtype, shape.columns * shape.depth, weight_size);
    copy.out.data = allocate_scratch(out_bytes(shape));
    copies_.push_back(copy);
  }
  comparison_ = allocate_scratch(sizeof(Comparison));
  copy = problem();
  copy.out.data = reference_ = allocate_scratch(out_bytes(shape));
  require_supported(try_linear(launch_, copy, plan_, {}), "cuBLASLt has no algorithm for this product");
}

void* Trial::allocate_scratch(int64_t bytes) {
  const auto free = [stream = stream_](void* address) { release_after_stream(address, stream.get()); };
  return memory_.emplace_back(Owned(allocate(greater<int64_t>(bytes, 1)), free)).get();
}

const void* Trial::random(DType dtype, int64_t count, float magnitude) {
  void* data = allocate_scratch(count * size_of(dtype));
  fill_random(launch_, data, dtype, count, magnitude, memory_.size());
  return data;
}

template <class Work>
double Trial::time(const Work& work) {
  auto* const stream = static_cast<cudaStream_t>(stream_.get());
  auto* const start = static_cast<cudaEvent_t>(start_.get());
  auto* const end = static_cast<cudaEvent_t>(end_.get());
  check(cudaEventRecord(start, stream), "record an event");
  work();
  check(cudaEventRecord(end, stream), "record an event");
  synchronize(stream);
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start, end), "time a kernel");
  return 1000.0 * milliseconds;
}

std::optional<double> Trial::time_once(const Choice& choice) {
  try {
    if (!try_linear(launch_, copies_.back(), plan_, choice)) return {};
  } catch (const Error&) {
    // cuBLASLt accepts some settings that it then cannot launch. If the device itself has failed, this throws.
    cudaGetLastError();
    synchronize(stream_.get());
    return {};
  }
  return time([&] { try_linear(launch_, problem(), plan_, choice); });
}

std::function<double()> Trial::record(const Choice& choice, double microseconds, double one_call) {
  auto* const stream = static_cast<cudaStream_t>(stream_.get());
  const auto copies = static_cast<int64_t>(copies_.size());
  const int64_t calls = round_up(static_cast<int64_t>(std::clamp(microseconds / one_call, 1.0, 64.0)), copies);
  cudaGraph_t graph = nullptr;
  begin_capture(stream, Capture::kThreadLocal);
  try {
    for (int64_t call = 0; call < calls; ++call) try_linear(launch_, copies_[call % copies], plan_, choice);
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "end a capture");
  const Owned captured(graph, cudaGraphDestroy);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph), "build a graph");
  const std::shared_ptr<CUgraphExec_st> replay(executable, cudaGraphExecDestroy);
  const auto launch = [replay, stream] { check(cudaGraphLaunch(replay.get(), stream), "launch a graph"); };
  return [this, launch, calls] {
    launch();  // Keeps the device busy while the timed one is enqueued.
    return time(launch) / static_cast<double>(calls);
  };
}

bool Trial::is_right(const Choice& choice) {
  const LinearProblem& tried = problem();
  fill(tried.out.data, 0xFF, out_bytes(tried), stream_.get());
  fill(comparison_, 0, sizeof(Comparison), stream_.get());
  if (!try_linear(launch_, tried, plan_, choice)) return false;
  compare(launch_, tried.out.data, reference_, tried.out_dtype, tried.rows * tried.columns,
          static_cast<Comparison*>(comparison_));
  Comparison result{};
  copy(&result, comparison_, sizeof result, Copy::kToHost, stream_.get());
  return std::bit_cast<float>(result.largest_difference) <=
         tolerance(tried) * std::bit_cast<float>(result.largest_magnitude);
}

}  // namespace serrate::cuda
