// Which context work goes to, and what is waited for before memory is freed. CTest runs this over a mock of CUDA.
#include <thread>

#include "core/sample_call.hpp"
#include "robustness/encoder.hpp"
#include "robustness/mock/machine.hpp"

using namespace robustness;

namespace {

void* handle(uintptr_t number) { return reinterpret_cast<void*>(number); }
void* const kLegacy = handle(1);
void* const kPerThread = handle(2);

using Buffer = std::shared_ptr<serrate_buffer>;
using Allocator = std::shared_ptr<serrate_allocator>;

struct Guest : Machine {
  Guest() {
    mock.devices = 2;
    const serrate_context_options options{sizeof options, SERRATE_DEVICE_CUDA};
    must(serrate_context_create(&options, &context));
  }
  ~Guest() { serrate_context_destroy(context); }

  Outcome round(void* stream) {
    const int64_t size = std::ssize(values);
    const serrate_tensor x = serrate_dense_tensor(values, kFloat32, 1, &size);
    const serrate_round_args args{.struct_size = sizeof args, .x = x, .out = x};
    int64_t bytes = 0;
    must(serrate_round_workspace_size(context, &args, &bytes));
    return serrate_round(context, &args, nullptr, bytes, stream);
  }

  // Its linears are INT8, which needs no cuBLASLt.
  Model load() const { return make_encoder({.name = "mock", .context = context}, {.int8_linears = 1}); }

  static Outcome encode(const Model& model, void* stream, int64_t length = 9) {
    Sizes ones(length, 1);
    std::vector<float> states(length * kHidden);
    const int64_t shape[] = {1, length, kHidden};
    const serrate_tensor in = serrate_dense_tensor(ones.data(), kInt64, 2, shape);
    const serrate_tensor inputs[] = {in, in}, out = serrate_dense_tensor(states.data(), kFloat32, 3, shape);
    return serrate_model_run(model.get(), inputs, 2, &out, 1, stream);
  }

  Allocator make_allocator(int32_t kind) const {
    const serrate_allocator_options options{.struct_size = sizeof options, .kind = kind};
    serrate_allocator* allocator = nullptr;
    must(serrate_allocator_create(context, &options, &allocator));
    return {allocator, serrate_allocator_destroy};
  }

  // With work on it under way.
  Buffer busy_buffer(const Allocator& allocator, void* stream) const {
    serrate_buffer* buffer = nullptr;
    must(allocator ? serrate_allocator_allocate(allocator.get(), 100, stream, &buffer)
                   : serrate_buffer_create(context, 100, &buffer));
    must(serrate_fill(context, serrate_buffer_address(buffer), 1, 100, stream));
    return {buffer, serrate_buffer_destroy};
  }

  // Each kind of entry that enqueues.
  std::vector<std::function<Outcome(void*)>> entries(const Model& model) {
    return {[this](void* on) { return round(on); },
            [this](void* on) { return serrate_fill(context, values, 0, 4, on); },
            [this](void* on) { return serrate_copy_to_device(context, values, values + 1, 4, on); },
            [this](void* on) { return serrate_copy_to_host(context, values, values + 1, 4, on); },
            [this](void* on) { return serrate_copy_on_device(context, values, values + 1, 4, on); },
            [model](void* on) { return encode(model, on); }};
  }

  serrate_context* context = nullptr;
  MockContext* const primary = &mock.primary[0];
  MockContext green{.is_green = true}, own, green_elsewhere{.device = 1, .is_green = true};
  float values[4] = {};
};

constexpr int32_t kKinds[] = {SERRATE_ALLOCATOR_CACHING, SERRATE_ALLOCATOR_DRIVER};

}  // namespace

TEST_SUITE("robustness/mock_streams" * needs_mock()) {
  TEST_CASE_FIXTURE(Guest, "work goes to the context of the stream that the caller means, whose own stays current") {
    MockStream of_primary{primary}, of_green{&green};
    MockContext* const none = nullptr;
    for (MockContext* current : {&green, none, primary, &mock.primary[1], &green_elsewhere, &own}) {
      mock.current = current;
      std::vector<std::pair<void*, MockContext*>> meanings = {{&of_primary, primary}, {&of_green, &green}};
      if (current == &green) meanings.insert(meanings.begin(), {{nullptr, &green}, {kLegacy, &green}});
      if (current != &green && current != &own) {
        meanings.insert(meanings.end(), {{nullptr, primary}, {kLegacy, primary}, {kPerThread, primary}});
      }
      for (const auto& entry : entries(load())) {
        for (const auto& [stream, meant] : meanings) {
          for (int repeat = 0; repeat < 3; ++repeat) {  // A model replays a graph from its second run on.
            mock.worked_in = nullptr;
            CHECK(succeeds(entry(stream)));
            CHECK(mock.worked_in == meant);
            CHECK(mock.current == current);
          }
        }
      }
      CHECK(mock.current == current);
    }
  }

  TEST_CASE_FIXTURE(Guest, "a stream that work cannot be ordered on is refused with the reason") {
    MockStream of_own{&own}, elsewhere{&mock.primary[1]}, of_green_elsewhere{&green_elsewhere};
    const std::tuple<MockContext*, void*, int32_t, const char*> cases[] = {
        {&own, nullptr, SERRATE_ERROR_UNSUPPORTED, "default stream of the current context, which is from cuCtxCreate"},
        {&own, kPerThread, SERRATE_ERROR_UNSUPPORTED, "which is from cuCtxCreate"},
        {&own, &of_own, SERRATE_ERROR_UNSUPPORTED, "stream belongs to a context from cuCtxCreate"},
        {&green, kPerThread, SERRATE_ERROR_UNSUPPORTED, "which a green context does not have"},
        {nullptr, &elsewhere, kInvalid, "stream is on CUDA device 1; the context is on device 0"},
        {&green, &of_green_elsewhere, kInvalid, "stream is on CUDA device 1"}};
    const Allocator allocator = make_allocator(SERRATE_ALLOCATOR_CACHING);
    serrate_buffer* buffer = nullptr;
    auto calls = entries(load());
    calls.emplace_back([&](void* on) { return serrate_stream_synchronize(context, on); });
    calls.emplace_back([&](void* on) { return serrate_allocator_allocate(allocator.get(), 1, on, &buffer); });
    for (const auto& call : calls) {
      for (const auto& [current, stream, code, message] : cases) {
        mock.current = current;
        mock.worked_in = nullptr;
        CHECK(fails_with(call(stream), code, message));
        CHECK(mock.worked_in == nullptr);
        CHECK(mock.current == current);
      }
    }
  }

  TEST_CASE_FIXTURE(Guest, "a model replays no graph on a green context's stream, since it would leave the partition") {
    const Model model = load();
    MockStream of_green{&green};
    for (int run = 0; run < 3; ++run) must(encode(model, nullptr));
    CHECK(mock.graph_launches == 2);
    must(encode(model, &of_green));
    mock.current = &green;
    must(encode(model, nullptr));
    CHECK(mock.graph_launches == 2);
  }

  TEST_CASE_FIXTURE(Guest, "a buffer is freed after a wait for the device, which is put off during a capture") {
    busy_buffer(nullptr, nullptr);
    CHECK(mock.device_waits == 1);
    void* stream = nullptr;
    must(serrate_stream_create(context, &stream));
    const int64_t live = mock.live;
    static_cast<MockStream*>(stream)->is_capturing = true;
    busy_buffer(nullptr, nullptr);
    CHECK(mock.live == live + 1);
    static_cast<MockStream*>(stream)->is_capturing = false;
    const Buffer next = busy_buffer(nullptr, nullptr);
    CHECK(mock.live == live + 1);
    must(serrate_stream_destroy(context, stream));
  }

  TEST_CASE_FIXTURE(Guest, "if CUDA refuses the wait, the memory is kept until a later one") {
    const int64_t live = mock.live;
    mock.has_unseen_capture = true;
    busy_buffer(nullptr, nullptr);
    CHECK(mock.live == live + 1);
    mock.has_unseen_capture = false;
    mock.ruined_captures = 0;
  }

  TEST_CASE_FIXTURE(Guest, "models and allocators wait for their own work only") {
    mock.has_unseen_capture = true;
    {
      const Model model = load();
      for (const int64_t length : {9, 9, 100}) must(encode(model, nullptr, length));
    }
    for (const int32_t kind : kKinds) {
      const Allocator allocator = make_allocator(kind);
      for (void* stream : {handle(0), kPerThread, kPerThread}) busy_buffer(allocator, stream);
      must(serrate_allocator_trim(allocator.get(), 0));
      busy_buffer(allocator, nullptr);
    }
    CHECK(mock.device_waits == 0);
    mock.has_unseen_capture = false;
  }

  TEST_CASE_FIXTURE(Guest,
                    "memory whose stream cannot be named at its end is reused only after a wait for the device") {
    const auto under_green = [&](const auto& action) {
      mock.current = &green;
      action();
      mock.current = nullptr;
    };
    for (const int32_t kind : kKinds) {
      const Allocator allocator = make_allocator(kind);
      Buffer buffer;
      const auto make = [&](void* stream) { buffer = busy_buffer(allocator, stream); };
      const auto record = [&](void* stream) { must(serrate_buffer_record_stream(buffer.get(), stream)); };
      const std::function<void()> uses[] = {
          [&] { std::jthread(make, kPerThread).join(); }, [&] { make(kPerThread), record(kPerThread); },
          [&] { under_green([&] { make(nullptr); }); }, [&] { make(nullptr), under_green([&] { record(nullptr); }); }};
      for (const auto& use : uses) {
        mock.device_waits = 0;
        use();
        buffer = nullptr;
        CHECK(mock.device_waits == 0);
        make(nullptr);
        CHECK(mock.device_waits == 1);
        under_green([&] { buffer = nullptr; });
        must(serrate_allocator_trim(allocator.get(), 0));
        CHECK(mock.device_waits == 1);
      }
    }
  }

  TEST_CASE_FIXTURE(Guest, "a copy from memory that is not page-locked has ended on return") {
    must(serrate_copy_to_device(context, values, values + 1, 4, nullptr));
    CHECK_FALSE(mock.is_busy);
    MockStream capturing{primary, true};
    must(serrate_copy_to_device(context, values, values + 1, 4, &capturing));
    CHECK(mock.is_busy);
  }
}
