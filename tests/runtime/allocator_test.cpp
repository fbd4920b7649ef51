#include "serrate/allocator.h"

#include <algorithm>
#include <thread>

#include "support/graph.hpp"
#include "support/harness.hpp"

using namespace harness;

namespace {

constexpr int64_t kMebibyte = 1 << 20;

using Buffer = std::unique_ptr<serrate_buffer, decltype(&serrate_buffer_destroy)>;

struct Allocator {
  Allocator(const Backend& where, int32_t which, int64_t limit = 0) : backend(where), kind(which) {
    const serrate_allocator_options options{sizeof options, limit, kind, 0};
    must(serrate_allocator_create(backend.context, &options, &handle));
  }
  ~Allocator() { serrate_allocator_destroy(handle); }
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  Buffer allocate(int64_t bytes, void* stream) const {
    serrate_buffer* buffer = nullptr;
    must(serrate_allocator_allocate(handle, bytes, stream, &buffer));
    return {buffer, serrate_buffer_destroy};
  }
  Buffer allocate(int64_t bytes) const { return allocate(bytes, backend.stream); }

  Outcome refusal(int64_t bytes) const {
    serrate_buffer* buffer = nullptr;
    Outcome outcome = serrate_allocator_allocate(handle, bytes, backend.stream, &buffer);
    serrate_buffer_destroy(buffer);
    return outcome;
  }

  serrate_allocator_statistics statistics() const {
    serrate_allocator_statistics result{};
    result.struct_size = sizeof result;
    must(serrate_allocator_describe(handle, &result));
    return result;
  }

  Backend backend;
  int32_t kind;
  serrate_allocator* handle = nullptr;
};

// The same back end on a stream of its own.
struct OtherStream : Backend {
  explicit OtherStream(const Backend& backend) : Backend(backend) { must(serrate_stream_create(context, &stream)); }
  ~OtherStream() { serrate_error_destroy(serrate_stream_destroy(context, stream)); }
  OtherStream(const OtherStream&) = delete;
  OtherStream& operator=(const OtherStream&) = delete;
};

template <class Body>
void for_each_allocator(const std::vector<Backend>& where, const Body& body) {
  for (const Backend& backend : where) {
    for (const int32_t kind : {SERRATE_ALLOCATOR_CACHING, SERRATE_ALLOCATOR_DRIVER}) {
      INFO(backend.name, ", kind ", kind);
      body(Allocator(backend, kind), backend);
    }
  }
}

void* address(const Buffer& buffer) { return serrate_buffer_address(buffer.get()); }

void fill(const Backend& backend, const Buffer& buffer, int value) {
  must(serrate_fill(backend.context, address(buffer), value, serrate_buffer_size(buffer.get()), backend.stream));
}

bool holds(const Backend& backend, const Buffer& buffer, int value) {
  std::vector<uint8_t> bytes(serrate_buffer_size(buffer.get()));
  must(serrate_copy_to_host(backend.context, bytes.data(), address(buffer), std::ssize(bytes), backend.stream));
  return std::ranges::count(bytes, value) == std::ssize(bytes);
}

// Frees a buffer of ones that `reader` has yet to copy, then writes twos on `writer` to whatever comes next.
// Returns whether the copy still found the ones.
bool late_read_is_safe(const Allocator& allocator, const Backend& owner, const Backend& reader, const Backend& writer,
                       bool record) {
  const Buffer copy = allocator.allocate(kMebibyte, reader.stream);
  Buffer source = allocator.allocate(kMebibyte, owner.stream);
  fill(owner, source, 1);
  must(finish(owner));
  enqueue_delay(reader, 200);
  must(serrate_copy_on_device(reader.context, address(copy), address(source), kMebibyte, reader.stream));
  if (record) must(serrate_buffer_record_stream(source.get(), reader.stream));
  source.reset();
  std::vector<Buffer> next;
  for (int i = 0; i < 40; ++i) fill(writer, next.emplace_back(allocator.allocate(kMebibyte, writer.stream)), 2);
  must(finish(writer));
  return holds(reader, copy, 1);
}

}  // namespace

TEST_SUITE("runtime/allocator") {
  TEST_CASE("buffers are aligned, apart and counted") {
    for_each_allocator(backends(), [](const Allocator& allocator, const Backend& backend) {
      std::vector<Buffer> buffers;
      for (const int64_t bytes : {1, 255, 4097, 300000}) {
        fill(backend, buffers.emplace_back(allocator.allocate(bytes)), static_cast<int>(bytes % 200));
        CHECK(serrate_buffer_size(buffers.back().get()) == bytes);
        CHECK(reinterpret_cast<uintptr_t>(address(buffers.back())) % 256 == 0);
      }
      for (const Buffer& buffer : buffers)
        CHECK(holds(backend, buffer, static_cast<int>(serrate_buffer_size(buffer.get()) % 200)));
      CHECK(address(allocator.allocate(0)) == nullptr);
      buffers.pop_back();
      const serrate_allocator_statistics statistics = allocator.statistics();
      CHECK(statistics.used_bytes == 4353);
      CHECK(statistics.peak_used_bytes == 304353);
      CHECK(statistics.reserved_bytes >= 4353);
      CHECK(statistics.live_buffers == 3);
      CHECK(statistics.allocations == 4);
    });
  }

  TEST_CASE("freed memory is reused on its stream, and trimming gives it back") {
    for_each_allocator(backends(), [](const Allocator& allocator, const Backend& backend) {
      const Buffer kept = allocator.allocate(100);
      fill(backend, kept, 7);
      allocator.allocate(64 * kMebibyte);
      const int64_t reserved = allocator.statistics().reserved_bytes;
      CHECK((reserved > 64 * kMebibyte) == (backend.is_gpu || allocator.kind == SERRATE_ALLOCATOR_CACHING));
      for (int64_t i = 0; i < 20; ++i) allocator.allocate(64 * kMebibyte - 1000 * i);
      CHECK(allocator.statistics().reserved_bytes == reserved);
      must(serrate_allocator_trim(allocator.handle, reserved));
      CHECK(allocator.statistics().reserved_bytes == reserved);
      must(serrate_allocator_trim(allocator.handle, 0));
      CHECK(holds(backend, kept, 7));
    });
    for_each_allocator(backends(), [](const Allocator& allocator, const Backend&) {
      allocator.allocate(64 * kMebibyte);
      must(serrate_allocator_trim(allocator.handle, 0));
      CHECK(allocator.statistics().reserved_bytes == 0);
    });
  }

  TEST_CASE("the limit gives an error with the sizes, and the allocator stays usable") {
    for_each_allocator(backends(), [](const Allocator& allocator, const Backend&) {
      must(serrate_allocator_set_limit(allocator.handle, 1000));
      CHECK(allocator.statistics().limit_bytes == 1000);
      Buffer first = allocator.allocate(600);
      CHECK(fails_with(allocator.refusal(401), SERRATE_ERROR_OUT_OF_MEMORY,
                       "cannot allocate 401 bytes; the allocator has 600 in use and a limit of 1000"));
      CHECK(succeeds(allocator.refusal(400)));
      first.reset();
      CHECK(succeeds(allocator.refusal(1000)));
      must(serrate_allocator_set_limit(allocator.handle, 0));
      CHECK(succeeds(allocator.refusal(kMebibyte)));
    });
  }

  TEST_CASE("memory is kept only within the limit") {
    for (const Backend& backend : backends()) {
      for (const int32_t kind : {SERRATE_ALLOCATOR_CACHING, SERRATE_ALLOCATOR_DRIVER}) {
        const Allocator allocator(backend, kind, 256 * kMebibyte);
        for (int64_t mebibytes = 40; mebibytes <= 240; mebibytes += 40) {
          allocator.allocate(mebibytes * kMebibyte);
          CHECK(allocator.statistics().reserved_bytes <= 256 * kMebibyte);
        }
      }
    }
  }

  TEST_CASE("more than the device has gives an error with the sizes, and the allocator stays usable") {
    for_each_allocator(backends(), [](const Allocator& allocator, const Backend& backend) {
      const Buffer kept = allocator.allocate(100);
      CHECK(fails_with(allocator.refusal(int64_t{1} << 50), SERRATE_ERROR_OUT_OF_MEMORY,
                       "asked for 1125899906842624; the allocator has 100 in use"));
      CHECK(fails_with(allocator.refusal(INT64_MAX), SERRATE_ERROR_OUT_OF_MEMORY, "9223372036854775807"));
      const Buffer next = allocator.allocate(kMebibyte);
      fill(backend, next, 3);
      CHECK(holds(backend, next, 3));
      CHECK(allocator.statistics().live_buffers == 2);
    });
  }

  TEST_CASE("bad arguments are refused") {
    const Allocator allocator(backends()[0], SERRATE_ALLOCATOR_CACHING);
    constexpr int32_t kInvalid = SERRATE_ERROR_INVALID_ARGUMENT;
    serrate_allocator* other = allocator.handle;
    const serrate_allocator_options both{sizeof both, 0, 2, 0};
    CHECK(fails_with(serrate_allocator_create(backends()[0].context, &both, &other), kInvalid, "kind is 2"));
    CHECK(other == nullptr);
    CHECK(fails_with(allocator.refusal(-1), kInvalid, "bytes is -1"));
    CHECK(fails_with(serrate_allocator_trim(allocator.handle, -1), kInvalid, "keep_bytes is -1"));
    CHECK(fails_with(serrate_allocator_set_limit(allocator.handle, -1), kInvalid, "limit_bytes is -1"));
    CHECK(fails_with(serrate_allocator_trim(nullptr, 0), kInvalid, "allocator is null"));
    CHECK(fails_with(serrate_buffer_record_stream(nullptr, nullptr), kInvalid, "buffer is null"));
  }

  TEST_CASE("a buffer outlives its allocator's handle and its streams") {
    for (const Backend& backend : backends()) {
      for (const int32_t kind : {SERRATE_ALLOCATOR_CACHING, SERRATE_ALLOCATOR_DRIVER}) {
        Buffer buffer(nullptr, serrate_buffer_destroy);
        {
          const OtherStream other(backend);
          buffer = Allocator(backend, kind).allocate(1000, other.stream);
          must(finish(other));
        }
        must(serrate_buffer_record_stream(buffer.get(), backend.stream));
        fill(backend, buffer, 9);
        CHECK(holds(backend, buffer, 9));
        buffer.reset();
        CHECK(succeeds(finish(backend)));
      }
    }
  }

  TEST_CASE("threads on streams of their own never share memory") {
    for_each_allocator(backends(), [](const Allocator& allocator, const Backend& backend) {
      std::vector<std::thread> threads;
      for (int id = 1; id <= 4; ++id) {
        threads.emplace_back([&, id] {
          const OtherStream own(backend);
          Random random(id);
          for (int round = 0; round < 100; ++round) {
            const Buffer buffer = allocator.allocate(random.integer(1, 5000), own.stream);
            fill(own, buffer, id);
            CHECK(holds(own, buffer, id));
            fill(own, buffer, 0);
          }
        });
      }
      for (std::thread& thread : threads) thread.join();
      CHECK(allocator.statistics().used_bytes == 0);
      CHECK(allocator.statistics().allocations == 400);
    });
  }

  TEST_CASE("with two streams, memory still in use is not handed out" * needs_gpu()) {
    for_each_allocator({gpu_backends()[0]}, [](const Allocator& allocator, const Backend& first) {
      const OtherStream second(first);
      CHECK(late_read_is_safe(allocator, first, second, first, true));
      CHECK(late_read_is_safe(Allocator(first, allocator.kind), first, first, second, false));
      // Without the record the same steps go wrong, so the checks above can fail. A busy card may hide the race once.
      bool went_wrong = false;
      for (int attempt = 0; attempt < 20 && !went_wrong; ++attempt) {
        went_wrong = !late_read_is_safe(Allocator(first, allocator.kind), first, OtherStream(first), first, false);
      }
      CHECK(went_wrong);
    });
  }

  TEST_CASE("during a capture, allocating is refused and freeing is put off" * needs_gpu()) {
    for_each_allocator({gpu_backends()[0]}, [](const Allocator& allocator, const Backend& backend) {
      const Buffer used = allocator.allocate(100);
      Buffer dropped = allocator.allocate(100);
      const Graph graph(backend, [&] {
        CHECK(fails_with(allocator.refusal(100), SERRATE_ERROR_UNSUPPORTED, "allocate before the capture"));
        dropped.reset();
        fill(backend, used, 5);
      });
      must(graph.replay());
      CHECK(holds(backend, used, 5));
      const int64_t reserved = allocator.statistics().reserved_bytes;
      allocator.allocate(100);
      CHECK(allocator.statistics().reserved_bytes == reserved);
    });
  }
}
