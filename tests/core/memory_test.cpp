#include "core/sample_call.hpp"

using namespace harness;

TEST_SUITE("core/memory") {
  TEST_CASE("a buffer is aligned and knows its size; an empty one has no address") {
    for (const Backend& backend : backends()) {
      for (const int64_t bytes : {0, 1, 1000, 3 << 20}) {
        serrate_buffer* buffer = nullptr;
        REQUIRE(succeeds(serrate_buffer_create(backend.context, bytes, &buffer)));
        CHECK(serrate_buffer_size(buffer) == bytes);
        CHECK((serrate_buffer_address(buffer) == nullptr) == (bytes == 0));
        CHECK(reinterpret_cast<uintptr_t>(serrate_buffer_address(buffer)) % 256 == 0);
        serrate_buffer_destroy(buffer);
      }
    }
  }

  TEST_CASE("a buffer that cannot be had is an error, and the context goes on working") {
    for (const Backend& backend : backends()) {
      CAPTURE(backend.name);
      serrate_buffer* buffer = nullptr;
      CHECK(fails_with(serrate_buffer_create(backend.context, -1, &buffer), kInvalid, "bytes is -1"));
      CHECK(fails_with(serrate_buffer_create(backend.context, int64_t{1} << 50, &buffer), SERRATE_ERROR_OUT_OF_MEMORY,
                       "cannot allocate 1125899906842624 bytes"));
      CHECK(buffer == nullptr);
      const SampleCall call(backend);
      CHECK(succeeds(call.run()));
      CHECK(call.gave_the_mean());
    }
  }

  TEST_CASE("copies and fills run in stream order, and touch their own bytes only") {
    for (Backend backend : backends()) {
      for (void* stream : {backend.stream, static_cast<void*>(nullptr)}) {
        backend.stream = stream;
        const DeviceTensor tensor = output(backend, kUInt8, {9}, {.misalignment = 3});
        auto* device = static_cast<char*>(tensor.data());
        std::string host = "abc";
        REQUIRE(succeeds(serrate_fill(backend.context, device, '.', 9, stream)));
        REQUIRE(succeeds(serrate_copy_to_device(backend.context, device + 1, host.data(), 3, stream)));
        host = "-----------";  // The source is free again on return.
        REQUIRE(succeeds(serrate_copy_on_device(backend.context, device + 4, device + 1, 3, stream)));
        REQUIRE(succeeds(serrate_copy_to_host(backend.context, host.data() + 1, device, 9, stream)));
        CHECK(host == "-.abcabc..-");
        CHECK(tensor.guards_intact());
      }
    }
  }

  TEST_CASE("bad ranges are refused, and empty ones need no address") {
    for (const Backend& backend : backends()) {
      serrate_context* context = backend.context;
      const DeviceTensor tensor = output(backend, kUInt8, {16});
      auto* device = static_cast<char*>(tensor.data());
      for (const auto copy : {serrate_copy_to_device, serrate_copy_to_host, serrate_copy_on_device}) {
        CHECK(succeeds(copy(context, nullptr, nullptr, 0, nullptr)));
        CHECK(fails_with(copy(context, nullptr, device, 4, nullptr), kInvalid, "destination is null"));
        CHECK(fails_with(copy(context, device, nullptr, 4, nullptr), kInvalid, "source is null"));
        CHECK(fails_with(copy(context, device, device + 8, -4, nullptr), kInvalid, "bytes is -4"));
      }
      CHECK(fails_with(serrate_copy_on_device(context, device, device + 7, 8, nullptr), kInvalid, "overlap"));
      CHECK(fails_with(serrate_copy_on_device(context, device + 7, device, 8, nullptr), kInvalid, "overlap"));
      CHECK(succeeds(serrate_fill(context, nullptr, 0, 0, nullptr)));
      CHECK(fails_with(serrate_fill(context, nullptr, 0, 1, nullptr), kInvalid, "destination is null"));
      CHECK(fails_with(serrate_fill(context, device, 256, 1, nullptr), kInvalid, "value is 256"));
      CHECK(fails_with(serrate_fill(context, device, -1, 1, nullptr), kInvalid, "value is -1"));
      CHECK(same_bits(tensor.read(), filled(kUInt8, {16}, 0x7F)));
    }
  }

  TEST_CASE("a GPU makes streams, and the CPU gives NULL") {
    for (Backend backend : backends()) {
      backend.stream = &backend;
      REQUIRE(succeeds(serrate_stream_create(backend.context, &backend.stream)));
      CHECK((backend.stream != nullptr) == backend.is_gpu);
      const SampleCall call(backend);
      CHECK(succeeds(call.run()));
      CHECK(call.gave_the_mean());
      CHECK(succeeds(serrate_stream_destroy(backend.context, backend.stream)));
      CHECK(succeeds(serrate_stream_destroy(backend.context, nullptr)));
    }
  }
}
