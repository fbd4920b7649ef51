// Machines that lack something, and a device that runs out of memory. CTest runs this over a mock of CUDA.
#include <cstdio>
#include <cstdlib>

#include "core/sample_call.hpp"
#include "robustness/encoder.hpp"
#include "robustness/mock/machine.hpp"
#include "robustness/shortage.hpp"

using namespace robustness;

namespace {

Outcome open(int32_t device_type, int32_t* opened_type = nullptr) {
  const serrate_context_options options{sizeof options, device_type};
  serrate_context* context = nullptr;
  if (serrate_error* error = serrate_context_create(&options, &context)) return error;
  auto info = defaults<serrate_device_info>();
  must(serrate_context_describe(context, &info));
  if (opened_type != nullptr) *opened_type = info.device_type;
  serrate_context_destroy(context);
  return {};
}

// A server's life: it loads a model, and runs it on host arrays at sizes that grow and recur. The linears are INT8,
// which needs no cuBLASLt. `step` gets each call that may fail.
class Server {
 public:
  Server() { must(serrate_graph_parse(encoder_file().data(), std::ssize(encoder_file()), &graph_)); }
  ~Server() { serrate_graph_destroy(graph_); }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  void live(const std::function<void(const std::function<serrate_error*()>&)>& step, int runs = 5) {
    const serrate_context_options cuda{sizeof cuda, SERRATE_DEVICE_CUDA};
    auto options = defaults<serrate_model_options>();
    options.int8_linears = 1;
    serrate_context* context = nullptr;
    serrate_model* model = nullptr;
    void* stream = nullptr;
    step([&] { return serrate_context_create(&cuda, &context); });
    step([&] { return serrate_stream_create(context, &stream); });
    step([&] { return serrate_model_create(context, graph_, &options, &model); });
    for (int run = 0; run < runs; ++run) {
      const int64_t shape[] = {1, run % 5 < 3 ? 9 : kLongest, kHidden};
      serrate_tensor in = serrate_dense_tensor(ones_.data(), kInt64, 2, shape);
      serrate_tensor out = serrate_dense_tensor(states_.data(), kFloat32, 3, shape);
      in.device_type = out.device_type = SERRATE_DEVICE_CPU;
      const serrate_tensor inputs[] = {in, in};
      step([&] { return serrate_model_run(model, inputs, 2, &out, 1, stream); });
    }
    for (const int32_t kind : {SERRATE_ALLOCATOR_CACHING, SERRATE_ALLOCATOR_DRIVER}) {
      const serrate_allocator_options pool{.struct_size = sizeof pool, .kind = kind};
      serrate_allocator* allocator = nullptr;
      step([&] { return serrate_allocator_create(context, &pool, &allocator); });
      for (const int64_t bytes : {100, 100, 5000}) {
        serrate_buffer* buffer = nullptr;
        step([&] { return serrate_allocator_allocate(allocator, bytes, stream, &buffer); });
        step([&] { return serrate_buffer_destroy(buffer), nullptr; });
      }
      step([&] { return serrate_allocator_destroy(allocator), nullptr; });
    }
    step([&] { return serrate_model_destroy(model), nullptr; });
    must(serrate_stream_destroy(context, stream));
    serrate_context_destroy(context);
  }

 private:
  static constexpr int64_t kLongest = 100;

  serrate_graph* graph_ = nullptr;
  Sizes ones_ = Sizes(kLongest, 1);
  std::vector<float> states_ = std::vector<float>(kLongest * kHidden);
};

}  // namespace

TEST_SUITE("robustness/mock_cuda" * needs_mock()) {
  TEST_CASE_FIXTURE(Machine,
                    "a missing driver, an old one and a card without code are named, and the default is the CPU") {
    const auto check = [](int32_t code, const char* message) {
      CHECK(fails_with(open(SERRATE_DEVICE_CUDA), code, message));
      int32_t type = 0;
      must(open(SERRATE_DEVICE_DEFAULT, &type));
      CHECK(type == SERRATE_DEVICE_CPU);
    };
    CHECK(succeeds(open(SERRATE_DEVICE_CUDA)));
    mock.compute_capability = 75;
    check(SERRATE_ERROR_UNSUPPORTED, "Mock has compute capability 7.5; this library needs 8.0 or later");
    mock.compute_capability = 87;  // A Jetson, which takes neither another card's machine code nor the PTX.
    check(SERRATE_ERROR_UNSUPPORTED, "Mock has compute capability 8.7; this library has no code for that card");
    auto cuda = defaults<serrate_cuda_info>();
    must(serrate_cuda_describe(&cuda));
    mock.driver_version = 12040;
    check(SERRATE_ERROR_UNAVAILABLE, text("the NVIDIA driver supports CUDA 12.4; this library needs %d.%d or later",
                                          cuda.required_driver_version / 1000, cuda.required_driver_version % 1000 / 10)
                                         .c_str());
    mock.driver_version = 0;
    check(SERRATE_ERROR_UNAVAILABLE, "no NVIDIA driver is installed");
  }

  TEST_CASE_FIXTURE(Machine, "without cuBLASLt, only what needs it is refused") {
    const serrate_context_options options{sizeof options, SERRATE_DEVICE_CUDA};
    Backend gpu{.name = "mock", .is_gpu = true};
    must(serrate_context_create(&options, &gpu.context));
    const serrate_tensor matrix = shape_only(kFloat32, {4, 4});
    const serrate_linear_args linear{.struct_size = sizeof linear, .x = matrix, .weight = matrix, .out = matrix};
    int64_t bytes = 0;
    for (const char* library : {"libm.so.6", "/nowhere/libcublasLt.so"}) {
      setenv("SERRATE_CUBLASLT", library, 1);
      CHECK(fails_with(serrate_linear_workspace_size(gpu.context, &linear, &bytes), SERRATE_ERROR_UNAVAILABLE,
                       library[0] == '/' ? library : "opened as cuBLASLt has no"));
    }
    Random random(1);
    CHECK(fails_with(EncoderRun(gpu, make_encoder(gpu), Sentences(random, {1, 4})).complete(),
                     SERRATE_ERROR_UNAVAILABLE, "cuBLASLt"));
    CHECK(succeeds(SampleCall(gpu).run()));
    serrate_context_destroy(gpu.context);
  }

  TEST_CASE_FIXTURE(Machine,
                    "the device refuses each request in turn: the call says so, can be repeated, and leaks nothing") {
    Server server;
    server.live([](const auto& call) { must(call()); });
    const int64_t requests = mock.requests;
    int64_t failures = 0;
    for (int64_t first = 0; first < requests; ++first) {
      for (const int64_t last : {first, INT64_MAX}) {
        INFO("requests ", first, " to ", last, " of ", requests);
        mock = {.first_refused = first, .last_refused = last};
        server.live([&](const auto& call) {
          const Outcome outcome = call();
          if (outcome.code == SERRATE_OK) return;
          ++failures;
          CHECK(outcome.code == SERRATE_ERROR_OUT_OF_MEMORY);
          mock.last_refused = -1;
          must(call());
        });
        check_left_clean();
      }
    }
    CHECK(failures > requests);
    std::printf("[serrate] %ld requests of the device, %ld failed calls\n", requests, failures);
  }

  TEST_CASE_FIXTURE(Machine, "the host runs out of memory beside a device, and nothing is left on the device") {
    Server server;
    int64_t steps = 0;
    server.live([&](const auto& call) { must(call()), ++steps; });
    Random random(setting("SERRATE_TEST_SEED", 1));
    for (int64_t round = 0; round < setting("SERRATE_TEST_CASES", 200); ++round) {
      const int64_t chosen = round % steps;
      Shortage shortage{random.integer(0, random.pick({1, 6, 40, 1000, 30000})), random.chance(0.5)};
      INFO("step ", chosen, ", allocation ", shortage.first, ", lasting: ", shortage.lasts);
      int64_t step = 0;
      mock = {};
      server.live([&](const auto& call) {
        const Outcome outcome = step++ == chosen ? shortage.during(call) : call();
        if (outcome.code == SERRATE_OK) return;
        CHECK(outcome.code == SERRATE_ERROR_OUT_OF_MEMORY);
        must(call());
      });
      check_left_clean();
    }
  }

  TEST_CASE_FIXTURE(Machine, "a warm model takes nothing more of the device in 100,000 runs") {
    const auto most_live = [&](int runs) {
      int64_t most = 0;
      Server().live([&](const auto& call) { must(call()), most = std::max(most, mock.live); }, runs);
      return most;
    };
    CHECK(most_live(100'000) == most_live(20));
  }
}
