#include "runtime/memory.hpp"

#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "core/arena.hpp"
#include "core/fork.hpp"
#include "core/require.hpp"
#include "runtime/context.hpp"

namespace serrate {
namespace {

void require_range(const void* address, const char* name, int64_t bytes) {
  require(bytes >= 0, "bytes is {}; it must not be negative", bytes);
  require(address != nullptr || bytes == 0, "{} is null, and bytes is {}", name, bytes);
}

struct Holds {
  int64_t count = 0;
  bool is_abandoned = false;
};

struct Registry {
  Mutex mutex;
  std::unordered_map<void*, Holds> streams;
};

// Never destroyed: a collector's thread may free buffers while the process exits.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void destroy_now([[maybe_unused]] void* stream) {
  if constexpr (cuda::kBuilt) cuda::destroy_stream(stream);
}

void let_go(void* stream) noexcept {
  const std::lock_guard lock(registry().mutex);
  const auto held = registry().streams.find(stream);
  if (--held->second.count > 0) return;
  try {
    if (held->second.is_abandoned) destroy_now(stream);
  } catch (const std::exception&) {  // The device has failed, or the process is exiting.
  }
  registry().streams.erase(held);
}

}  // namespace

void* allocate_memory(const Context& context, int64_t bytes) {
  SERRATE_IF_CUDA (context) return cuda::allocate(bytes);
  void* memory = nullptr;
  if (posix_memalign(&memory, Arena::kAlignment, static_cast<size_t>(bytes)) != 0) {
    fail(SERRATE_ERROR_OUT_OF_MEMORY, "cannot allocate {} bytes of host memory", bytes);
  }
  return memory;
}

void release_memory(const Context& context, void* memory) noexcept {
  SERRATE_IF_CUDA (context) return cuda::release(memory);
  std::free(memory);
}

Buffer allocate_buffer(const std::shared_ptr<const Context>& context, int64_t bytes) {
  require(bytes >= 0, "bytes is {}; it must not be negative", bytes);
  if (bytes == 0) return {};
  SERRATE_IF_CUDA (*context) {
    cuda::release_overdue(context->device.device_index);
    const auto free = [context](void* memory) {
      cuda::release_after_device(context->device.device_index, memory, cuda::release);
    };
    return {{cuda::allocate(bytes), free}, bytes};
  }
  return {{allocate_memory(*context, bytes), [context](void* memory) { release_memory(*context, memory); }}, bytes};
}

Buffer allocate_buffer(const std::shared_ptr<const Context>& context, int64_t bytes, [[maybe_unused]] void* stream) {
  if constexpr (cuda::kBuilt) {
    if (context->is_cuda() && bytes > 0) {
      auto free = [context, hold = hold_stream(stream)](void* memory) mutable {
        try {
          const DeviceScope scope(*context);
          cuda::release_after_stream(memory, hold.get());
          hold = nullptr;                  // This may destroy the stream.
        } catch (const std::exception&) {  // The process is exiting, and CUDA has already freed everything.
        }
      };
      return {{cuda::allocate(bytes), std::move(free)}, bytes};
    }
  }
  return allocate_buffer(context, bytes);
}

void copy_bytes(const Context& context, void* destination, const void* source, int64_t bytes, cuda::Copy direction,
                void* stream) {
  require_range(destination, "destination", bytes);
  require_range(source, "source", bytes);
  if (bytes == 0) return;
  const auto to = reinterpret_cast<uintptr_t>(destination);
  const auto from = reinterpret_cast<uintptr_t>(source);
  require(greater(to, from) - lesser(to, from) >= static_cast<uintptr_t>(bytes),
          "destination and source overlap within the {} bytes to copy", bytes);
  SERRATE_IF_CUDA (context) return cuda::copy(destination, source, bytes, direction, stream);
  std::memcpy(destination, source, static_cast<size_t>(bytes));
}

void fill_bytes(const Context& context, void* destination, int32_t value, int64_t bytes, void* stream) {
  require_range(destination, "destination", bytes);
  require(value >= 0 && value <= 255, "value is {}; it must be 0 to 255", value);
  if (bytes == 0) return;
  SERRATE_IF_CUDA (context) return cuda::fill(destination, value, bytes, stream);
  std::memset(destination, value, static_cast<size_t>(bytes));
}

void* create_stream(const Context& context) {
  const DeviceScope scope(context);  // So that the stream outlives any green context that the caller is in.
  SERRATE_IF_CUDA (context) return cuda::create_stream();
  return nullptr;
}

void synchronize_stream(const Context& context, void* stream) {
  SERRATE_IF_CUDA (context) cuda::synchronize(stream);
}

std::shared_ptr<void> hold_stream(void* stream) {
  {
    const std::lock_guard lock(registry().mutex);
    ++registry().streams[stream].count;
  }
  return {stream, let_go};
}

void destroy_stream(const Context& context, void* stream) {
  if (!context.is_cuda() || stream == nullptr) return;
  const std::lock_guard lock(registry().mutex);
  const auto held = registry().streams.find(stream);
  if (held == registry().streams.end()) return destroy_now(stream);
  held->second.is_abandoned = true;
}

}  // namespace serrate
