#include "runtime/allocator.hpp"

#include "api/boundary.hpp"
#include "api/buffer.hpp"

struct serrate_allocator {
  std::shared_ptr<serrate::Allocator> shared;
};

using namespace serrate;

serrate_error* serrate_allocator_create(serrate_context* context, const serrate_allocator_options* options,
                                        serrate_allocator** allocator) {
  return guarded(__func__, [&] {
    serrate_allocator*& result = deref(allocator, "allocator");
    result = nullptr;
    result = new serrate_allocator{std::make_shared<Allocator>(
        deref(context, "context").shared,
        options == nullptr ? serrate_allocator_options{} : read_versioned(options, "options"))};
  });
}

void serrate_allocator_destroy(serrate_allocator* allocator) { delete allocator; }

serrate_error* serrate_allocator_allocate(serrate_allocator* allocator, int64_t bytes, void* stream,
                                          serrate_buffer** buffer) {
  return guarded(__func__, [&] {
    serrate_buffer*& result = deref(buffer, "buffer");
    result = nullptr;
    result = new serrate_buffer{deref(allocator, "allocator").shared->allocate(bytes, stream)};
  });
}

serrate_error* serrate_buffer_record_stream(serrate_buffer* buffer, void* stream) {
  return guarded(__func__, [&] { Allocator::record_stream(deref(buffer, "buffer").buffer, stream); });
}

serrate_error* serrate_allocator_describe(serrate_allocator* allocator, serrate_allocator_statistics* statistics) {
  return guarded(
      __func__, [&] { write_versioned(statistics, "statistics", deref(allocator, "allocator").shared->statistics()); });
}

serrate_error* serrate_allocator_trim(serrate_allocator* allocator, int64_t keep_bytes) {
  return guarded(__func__, [&] { deref(allocator, "allocator").shared->trim(keep_bytes); });
}

serrate_error* serrate_allocator_set_limit(serrate_allocator* allocator, int64_t limit_bytes) {
  return guarded(__func__, [&] { deref(allocator, "allocator").shared->set_limit(limit_bytes); });
}
