#include "serrate/memory.h"

#include "api/boundary.hpp"
#include "api/buffer.hpp"

using namespace serrate;

serrate_error* serrate_buffer_create(serrate_context* context, int64_t bytes, serrate_buffer** buffer) {
  return on_device(__func__, context, [&](const Context&) {
    serrate_buffer*& result = deref(buffer, "buffer");
    result = nullptr;
    result = new serrate_buffer{allocate_buffer(context->shared, bytes)};
  });
}

void serrate_buffer_destroy(serrate_buffer* buffer) { delete buffer; }

void* serrate_buffer_address(const serrate_buffer* buffer) {
  return buffer == nullptr ? nullptr : buffer->buffer.memory.get();
}

int64_t serrate_buffer_size(const serrate_buffer* buffer) { return buffer == nullptr ? 0 : buffer->buffer.bytes; }

serrate_error* serrate_copy_to_device(serrate_context* context, void* destination, const void* source, int64_t bytes,
                                      void* stream) {
  return on_stream(__func__, context, stream, [&](const Context& device) {
    copy_bytes(device, destination, source, bytes, cuda::Copy::kToDevice, stream);
  });
}

serrate_error* serrate_copy_to_host(serrate_context* context, void* destination, const void* source, int64_t bytes,
                                    void* stream) {
  return on_stream(__func__, context, stream, [&](const Context& device) {
    copy_bytes(device, destination, source, bytes, cuda::Copy::kToHost, stream);
  });
}

serrate_error* serrate_copy_on_device(serrate_context* context, void* destination, const void* source, int64_t bytes,
                                      void* stream) {
  return on_stream(__func__, context, stream, [&](const Context& device) {
    copy_bytes(device, destination, source, bytes, cuda::Copy::kOnDevice, stream);
  });
}

serrate_error* serrate_fill(serrate_context* context, void* destination, int32_t value, int64_t bytes, void* stream) {
  return on_stream(__func__, context, stream,
                   [&](const Context& device) { fill_bytes(device, destination, value, bytes, stream); });
}

serrate_error* serrate_stream_create(serrate_context* context, void** stream) {
  return on_device(__func__, context, [&](const Context& device) {
    void*& result = deref(stream, "stream");
    result = create_stream(device);
  });
}

serrate_error* serrate_stream_synchronize(serrate_context* context, void* stream) {
  return on_stream(__func__, context, stream, [&](const Context& device) { synchronize_stream(device, stream); });
}

serrate_error* serrate_stream_destroy(serrate_context* context, void* stream) {
  return on_device(__func__, context, [&](const Context& device) { destroy_stream(device, stream); });
}
