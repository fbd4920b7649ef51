#include <thread>

#include "core/sample_call.hpp"

using namespace harness;

TEST_SUITE("core/errors") {
  TEST_CASE("NULL is success, and destroying it does nothing") {
    CHECK(serrate_error_code(nullptr) == SERRATE_OK);
    CHECK(std::string(serrate_error_message(nullptr)).empty());
    CHECK(std::string(serrate_error_refused_layout(nullptr)).empty());
    serrate_error_destroy(nullptr);
    serrate_context_destroy(nullptr);
    serrate_buffer_destroy(nullptr);
    CHECK(serrate_buffer_address(nullptr) == nullptr);
    CHECK(serrate_buffer_size(nullptr) == 0);
  }

  TEST_CASE("an error is a value: it outlives later errors, its context and its thread") {
    serrate_error* first = nullptr;
    std::thread([&] {
      const serrate_context_options options{sizeof options, SERRATE_DEVICE_CPU, 0, 0, 0};
      serrate_context* context = nullptr;
      CHECK(succeeds(serrate_context_create(&options, &context)));
      first = serrate_buffer_create(context, 1, nullptr);
      serrate_context_destroy(context);
    }).join();
    CHECK(fails_with(serrate_cuda_describe(nullptr), kInvalid, "serrate_cuda_describe: info is null"));
    CHECK(fails_with(first, kInvalid, "serrate_buffer_create: buffer is null"));
  }

  TEST_CASE("a null context is refused by name") {
    const auto args = defaults<serrate_attention_args>();
    auto info = defaults<serrate_device_info>();
    int64_t number = 0;
    serrate_buffer* buffer = nullptr;
    void* stream = nullptr;
    for (serrate_error* error :
         {serrate_context_create(nullptr, nullptr), serrate_context_describe(nullptr, &info),
          serrate_context_poll_error(nullptr), serrate_buffer_create(nullptr, 1, &buffer),
          serrate_copy_to_device(nullptr, &number, &args, 1, nullptr),
          serrate_copy_to_host(nullptr, &number, &args, 1, nullptr),
          serrate_copy_on_device(nullptr, &number, &args, 1, nullptr), serrate_fill(nullptr, &number, 0, 1, nullptr),
          serrate_stream_create(nullptr, &stream), serrate_stream_synchronize(nullptr, nullptr),
          serrate_stream_destroy(nullptr, nullptr), serrate_attention_workspace_size(nullptr, &args, &number),
          serrate_attention(nullptr, &args, nullptr, 0, nullptr)}) {
      CHECK(fails_with(error, kInvalid, "context is null"));
    }
  }

  TEST_CASE("other null pointers are refused by name") {
    for (const Backend& backend : backends()) {
      const SampleCall call(backend);
      int64_t bytes = 0;
      CHECK(fails_with(serrate_attention_workspace_size(backend.context, nullptr, &bytes), kInvalid, "args is null"));
      CHECK(fails_with(serrate_attention_workspace_size(backend.context, &call.args, nullptr), kInvalid,
                       "bytes is null"));
      CHECK(fails_with(serrate_attention(backend.context, nullptr, nullptr, 0, nullptr), kInvalid, "args is null"));
      CHECK(fails_with(serrate_context_describe(backend.context, nullptr), kInvalid, "info is null"));
      CHECK(fails_with(serrate_stream_create(backend.context, nullptr), kInvalid, "stream is null"));
    }
    CHECK(fails_with(serrate_status_error(nullptr), kInvalid, "status is null"));
  }

  TEST_CASE("a status is a fault when its kind is not 0, even a kind from a later version") {
    int64_t status[SERRATE_STATUS_SIZE] = {};
    CHECK(succeeds(serrate_status_error(status)));
    status[0] = status[1] = -1;
    status[2] = 12;
    status[3] = 345;
    CHECK(fails_with(serrate_status_error(status), SERRATE_ERROR_FAULT, "index 12 holds the bad value 345"));
  }
}
