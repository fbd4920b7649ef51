// Memory and streams on either kind of device. The context's device must be current.
#pragma once

#include <memory>

#include "core/context.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate {

// Memory that is given back, and lets go of its context, when its last share goes.
struct Buffer {
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

void* allocate_memory(const Context& context, int64_t bytes);
// The work that uses the memory must have ended.
void release_memory(const Context& context, void* memory) noexcept;

// Freeing it waits for the whole device.
Buffer allocate_buffer(const std::shared_ptr<const Context>& context, int64_t bytes);
// Freeing it waits only for `stream`, which is from create_stream(). Other streams must have finished with it.
Buffer allocate_buffer(const std::shared_ptr<const Context>& context, int64_t bytes, void* stream);

void copy_bytes(const Context& context, void* destination, const void* source, int64_t bytes, cuda::Copy direction,
                void* stream);
void fill_bytes(const Context& context, void* destination, int32_t value, int64_t bytes, void* stream);

void* create_stream(const Context& context);
void synchronize_stream(const Context& context, void* stream);

// Points at `stream`. A buffer records an event on its streams when it is freed, so it puts off their destruction with
// this. In a language with a garbage collector, nothing else could promise the order of the two.
std::shared_ptr<void> hold_stream(void* stream);
// Destroys the stream now, or when its last hold ends.
void destroy_stream(const Context& context, void* stream);

}  // namespace serrate
