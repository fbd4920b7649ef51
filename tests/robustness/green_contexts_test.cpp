// Work on a green context's streams: a few of the multiprocessors, and a default stream of its own.
#include <thread>

#include "robustness/encoder.hpp"
#include "robustness/operations.hpp"
#include "serrate/serrate.h"
#include "support/graph.hpp"

#if SERRATE_WITH_CUDA
#include "support/driver.hpp"

using namespace robustness;

namespace {

#define DRIVER(name, ...) CHECK(driver_entry<decltype(name)>(#name)(__VA_ARGS__) == CUDA_SUCCESS)

// After the first call it leaves the run-time alone, which might give the thread a context.
CUcontext current_context() {
  static auto* const get = driver_entry<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  CHECK(get(&context) == CUDA_SUCCESS);
  return context;
}

// A green context of 16 multiprocessors, and a stream to use in it.
class Partition {
 public:
  enum Way { kNullStream, kOwnStream, kOwnStreamAndCurrent };
  static constexpr Way kWays[] = {kNullStream, kOwnStream, kOwnStreamAndCurrent};

  explicit Partition(Way way) : way_(way) {
    CUdevResource whole{}, part{};
    CUdevResourceDesc description = nullptr;
    unsigned parts = 1;
    DRIVER(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
    DRIVER(cuDevSmResourceSplitByCount, &part, &parts, &whole, nullptr, 0U, 16U);
    DRIVER(cuDevResourceGenerateDesc, &description, &part, 1U);
    DRIVER(cuGreenCtxCreate, &green_, description, 0, unsigned{CU_GREEN_CTX_DEFAULT_STREAM});
    DRIVER(cuCtxFromGreenCtx, &context_, green_);
    if (way != kNullStream) DRIVER(cuGreenCtxStreamCreate, &stream_, green_, unsigned{CU_STREAM_NON_BLOCKING}, 0);
  }
  ~Partition() {
    if (stream_ != nullptr) DRIVER(cuStreamDestroy, stream_);
    DRIVER(cuGreenCtxDestroy, green_);
  }
  Partition(const Partition&) = delete;
  Partition& operator=(const Partition&) = delete;

  // Calls body(the back end on the partition's stream), which must leave the current context alone.
  void enter(Backend backend, const std::function<void(const Backend&)>& body) const {
    backend.stream = stream_;
    REQUIRE(cudaSetDevice(0) == cudaSuccess);
    const std::shared_ptr<CUctx_st> restorer(current_context(), [](CUcontext old) { DRIVER(cuCtxSetCurrent, old); });
    if (way_ != kOwnStream) DRIVER(cuCtxSetCurrent, context_);
    CUcontext before = current_context();
    body(backend);
    CHECK(current_context() == before);
  }

  // These two go past the library, so that they are surely on the partition's stream.
  void fill(void* address, int value, int64_t bytes) const {
    REQUIRE(cudaMemsetAsync(address, value, bytes, stream_) == cudaSuccess);
  }
  void copy(void* to, const void* from, int64_t bytes) const {
    REQUIRE(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_) == cudaSuccess);
  }
  void wait() const { REQUIRE(cudaStreamSynchronize(stream_) == cudaSuccess); }

 private:
  Way way_;
  CUgreenCtx green_ = nullptr;
  CUcontext context_ = nullptr;
  CUstream stream_ = nullptr;
};

constexpr int kDelayMilliseconds = 100;

}  // namespace

TEST_SUITE("robustness/green_contexts" * needs_gpu()) {
  // First, so that each kernel and cuBLASLt are set up under a green context, which then ends before their next use.
  TEST_CASE("every operation gives the same results on 16 multiprocessors") {
    before_every_operation(3, [](const Target& target, Random& random) {
      const Backend& backend = target.backend;
      if (!backend.is_gpu) return;
      const Snapshot before(target);
      const Partition::Way way = random.pick({Partition::kNullStream, Partition::kNullStream, Partition::kOwnStream});
      CAPTURE(way);
      must(finish(backend));
      Partition(way).enter(backend, [&](const Backend& green) { must(target.call.complete(green)); });
      const Results in_partition(target);
      before.restore();
      must(target.call.complete(backend));
      CHECK(in_partition.recur(kRoundings));
      before.restore();
    });
  }

  TEST_CASE("an operation comes after earlier work on the stream, and before later work") {
    const Backend backend = gpu_backends().front();
    for (const Partition::Way way : Partition::kWays) {
      CAPTURE(way);
      const DeviceTensor x = input(backend, filled(kFloat32, {64}, 0)),
                         fresh = input(backend, filled(kFloat32, {64}, 6.75));
      const DeviceTensor out = output(backend, kFloat32, {64}), seen = output(backend, kFloat32, {64});
      const serrate_round_args args{.struct_size = sizeof args, .x = x, .out = out};
      must(run(backend, serrate_round_workspace_size, serrate_round, args));  // Loading a kernel would hide a race.
      const Partition partition(way);
      partition.enter(backend, [&](const Backend& green) {
        enqueue_delay(green, kDelayMilliseconds);
        partition.copy(x.data(), fresh.data(), 256);
        must(serrate_round(green.context, &args, nullptr, 0, green.stream));
        partition.copy(seen.data(), out.data(), 256);
        must(finish(green));
      });
      CHECK(same_bits(seen.read(), filled(kFloat32, {64}, 7)));
    }
  }

  TEST_CASE("a model is ordered on the stream, and outlives the green context that it was made and first run in") {
    for (const Backend& backend : gpu_backends()) {
      Model model;
      Random random(1);
      for (const Partition::Way way : Partition::kWays) {
        INFO(backend.name, ", way ", way);
        const Partition partition(way);
        partition.enter(backend, [&](const Backend& green) {
          if (!model) model = make_encoder(green);
          const Sentences stale(random, {2, 9}), sentences(random, {2, 9});
          const EncoderRun run(green, model, stale), fresh(green, model, sentences);
          for (int repeat = 0; repeat < 3; ++repeat) must(run.complete());
          const int64_t bytes = sentences.ids.size() * 8;
          enqueue_delay(green, kDelayMilliseconds);
          partition.copy(run.ids.data(), fresh.ids.data(), bytes);
          partition.copy(run.mask.data(), fresh.mask.data(), bytes);
          must(run.complete());
          CHECK(has_right_states(run.states.read(), sentences));
        });
        for (int repeat = 0; repeat < 3; ++repeat) CHECK(encodes(backend, model, Sentences(random, {2, 9})));
      }
    }
  }

  TEST_CASE("memory that a green context still reads is neither reused nor freed, wherever it ends") {
    const Backend backend = gpu_backends().front();
    constexpr int64_t kBytes = 1 << 20;
    constexpr int32_t kNoAllocator = -1;
    for (const int32_t kind : {int32_t{SERRATE_ALLOCATOR_CACHING}, int32_t{SERRATE_ALLOCATOR_DRIVER}, kNoAllocator}) {
      for (const Partition::Way way : Partition::kWays) {
        INFO("kind ", kind, ", way ", way);
        const Partition partition(way);
        const serrate_allocator_options options{.struct_size = sizeof options, .kind = kind};
        serrate_allocator* allocator = nullptr;
        if (kind != kNoAllocator) must(serrate_allocator_create(backend.context, &options, &allocator));
        const auto take = [&](void* stream) {
          serrate_buffer* buffer = nullptr;
          must(allocator != nullptr ? serrate_allocator_allocate(allocator, kBytes, stream, &buffer)
                                    : serrate_buffer_create(backend.context, kBytes, &buffer));
          return buffer;
        };
        const DeviceTensor seen = output(backend, kInt8, {kBytes});
        must(finish(backend));
        serrate_buffer* source = nullptr;
        partition.enter(backend, [&](const Backend& green) {
          source = take(green.stream);
          partition.fill(serrate_buffer_address(source), 1, kBytes);
          enqueue_delay(green, kDelayMilliseconds);
          partition.copy(seen.data(), serrate_buffer_address(source), kBytes);
        });
        std::jthread(serrate_buffer_destroy, source).join();
        serrate_buffer* next = take(backend.stream);
        must(serrate_fill(backend.context, serrate_buffer_address(next), 2, kBytes, backend.stream));
        partition.enter(backend, [&](const Backend&) { partition.wait(); });
        CHECK(same_bits(seen.read(), filled(kInt8, {kBytes}, 1)));
        serrate_buffer_destroy(next);
        serrate_allocator_destroy(allocator);
      }
    }
  }

  TEST_CASE("the streams of a context from cuCtxCreate are refused") {
    const Backend backend = gpu_backends().front();
    CUcontext own = nullptr;
    CUstream stream = nullptr;
    DRIVER(cuCtxCreate, &own, nullptr, 0U, 0);
    DRIVER(cuStreamCreate, &stream, 0U);
    for (CUstream refused : {CUstream{}, stream}) {
      CHECK(fails_with(serrate_stream_synchronize(backend.context, refused), SERRATE_ERROR_UNSUPPORTED, "cuCtxCreate"));
      CHECK(current_context() == own);
    }
    DRIVER(cuCtxDestroy, own);
  }

  TEST_CASE("a thread with no context is left with none") {
    const Backend backend = gpu_backends().front();
    current_context();
    std::jthread([&] {
      serrate_buffer* buffer = nullptr;
      CHECK(succeeds(serrate_buffer_create(backend.context, 1, &buffer)));
      CHECK(succeeds(serrate_fill(backend.context, serrate_buffer_address(buffer), 0, 1, nullptr)));
      serrate_buffer_destroy(buffer);
      CHECK(current_context() == nullptr);
    }).join();
  }

  TEST_CASE("destroying a buffer leaves a capture whole, on the library's stream and on a blocking one") {
    Backend backend = gpu_backends().front();
    cudaStream_t blocking = nullptr;
    REQUIRE(cudaStreamCreate(&blocking) == cudaSuccess);
    for (void* stream : {backend.stream, static_cast<void*>(blocking)}) {
      backend.stream = stream;
      const DeviceTensor bytes = output(backend, kInt8, {4});
      serrate_buffer* buffer = nullptr;
      must(serrate_buffer_create(backend.context, 1, &buffer));
      const Graph graph(backend, [&] {
        serrate_buffer_destroy(buffer);
        must(serrate_fill(backend.context, bytes.data(), 7, 4, stream));
      });
      must(graph.replay());
      CHECK(same_bits(bytes.read(), filled(kInt8, {4}, 7)));
    }
    CHECK(cudaStreamDestroy(blocking) == cudaSuccess);
  }
}
#endif
