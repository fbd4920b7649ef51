#include <algorithm>
#include <cstring>

#include "core/sample_call.hpp"

using namespace harness;

namespace {

// Makes a context only to see what it is.
Outcome describe_new_context(const serrate_context_options* options, serrate_device_info& info) {
  serrate_context* context = backends().front().context;
  if (serrate_error* error = serrate_context_create(options, &context)) {
    CHECK(context == nullptr);
    return error;
  }
  info = defaults<serrate_device_info>();
  Outcome outcome = serrate_context_describe(context, &info);
  serrate_context_destroy(context);
  return outcome;
}

Outcome create(int32_t device_type, int32_t device_index, int32_t threads, serrate_device_info& info) {
  const serrate_context_options options{sizeof options, device_type, device_index, threads, 0};
  return describe_new_context(&options, info);
}

int32_t cuda_devices() {
  auto info = defaults<serrate_cuda_info>();
  must(serrate_cuda_describe(&info));
  return static_cast<int32_t>(info.device_count);
}

}  // namespace

TEST_SUITE("core/context") {
  TEST_CASE("the library has its header's version") { CHECK(serrate_version() == SERRATE_VERSION); }

  TEST_CASE("each context describes its device") {
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      auto info = defaults<serrate_device_info>();
      auto device = defaults<serrate_device_info>();
      REQUIRE(succeeds(serrate_context_describe(backend.context, &info)));
      REQUIRE(succeeds(serrate_device_describe(info.device_type, info.device_index, &device)));
      CHECK(info.device_type == (backend.is_gpu ? SERRATE_DEVICE_CUDA : SERRATE_DEVICE_CPU));
      CHECK((backend.is_gpu ? info.compute_capability >= 80 : info.compute_capability == 0));
      CHECK(info.processors > 0);
      CHECK(info.memory_bytes > 0);
      CHECK(std::strlen(info.name) > 0);
      CHECK(std::strcmp(info.name, device.name) == 0);
    }
  }

  TEST_CASE("the default is a usable GPU, or else the CPU") {
    bool has_gpu = false;
    serrate_device_info info{};
    for (int32_t index = 0; index < cuda_devices(); ++index)
      has_gpu |= create(SERRATE_DEVICE_CUDA, index, 0, info).code == 0;
    REQUIRE(succeeds(describe_new_context(nullptr, info)));
    CHECK(info.device_type == (has_gpu ? SERRATE_DEVICE_CUDA : SERRATE_DEVICE_CPU));
  }

  TEST_CASE("a GPU that is not there is an error, never the CPU") {
    serrate_device_info info{};
    CHECK(fails_with(create(SERRATE_DEVICE_CUDA, cuda_devices(), 0, info), SERRATE_ERROR_UNAVAILABLE, ""));
    CHECK(fails_with(create(SERRATE_DEVICE_CUDA, -1, 0, info), SERRATE_ERROR_UNAVAILABLE, ""));
    CHECK(fails_with(create(SERRATE_DEVICE_DEFAULT, cuda_devices() + 1, 0, info), SERRATE_ERROR_UNAVAILABLE, ""));
  }

  TEST_CASE("options are checked") {
    serrate_device_info info{};
    CHECK(fails_with(create(7, 0, 0, info), kInvalid, "serrate_context_create: device_type is 7"));
    CHECK(fails_with(create(SERRATE_DEVICE_CPU, 1, 0, info), kInvalid, "device_index is 1"));
    CHECK(fails_with(create(SERRATE_DEVICE_CPU, 0, -1, info), kInvalid, "threads is -1"));
    CHECK(fails_with(create(SERRATE_DEVICE_CPU, 0, 1000000, info), kInvalid, "threads is 1000000"));
  }

  TEST_CASE("a CPU context works with any number of threads") {
    for (const int32_t threads : {1, 3, 40}) {
      const serrate_context_options options{sizeof options, SERRATE_DEVICE_CPU, 0, threads, 0};
      Backend backend{.name = "cpu"};
      must(serrate_context_create(&options, &backend.context));
      auto info = defaults<serrate_device_info>();
      must(serrate_context_describe(backend.context, &info));
      CHECK(info.processors == threads);
      const SampleCall call(backend);
      CHECK(succeeds(call.run()));
      CHECK(call.gave_the_mean());
      serrate_context_destroy(backend.context);
    }
  }

  TEST_CASE("a context and its buffers may be destroyed in any order") {
    for (const Backend& other : backends()) {
      const serrate_context_options options{sizeof options, other.is_gpu ? SERRATE_DEVICE_CUDA : SERRATE_DEVICE_CPU, 0,
                                            0, 0};
      int order[] = {0, 1, 2};  // 2 is the context.
      do {
        serrate_context* context = nullptr;
        serrate_buffer* buffers[2] = {};
        must(serrate_context_create(&options, &context));
        for (serrate_buffer*& buffer : buffers) {
          must(serrate_buffer_create(context, 1, &buffer));
          must(serrate_fill(context, serrate_buffer_address(buffer), 42, 1, nullptr));
        }
        must(serrate_stream_synchronize(context, nullptr));
        for (const int which : order) {
          if (which == 2) {
            serrate_context_destroy(context);
            continue;
          }
          char byte = 0;
          must(serrate_copy_to_host(other.context, &byte, serrate_buffer_address(buffers[which]), 1, other.stream));
          CHECK(byte == 42);
          serrate_buffer_destroy(buffers[which]);
        }
      } while (std::next_permutation(order, order + 3));
    }
  }
}
