#include "runtime/stream_hold.hpp"

#include <unordered_map>

#include "core/fork.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate {
namespace {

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

std::shared_ptr<void> hold_stream(void* stream) {
  {
    const std::lock_guard lock(registry().mutex);
    ++registry().streams[stream].count;
  }
  return {stream, let_go};
}

void destroy_when_unheld(void* stream) {
  const std::lock_guard lock(registry().mutex);
  const auto held = registry().streams.find(stream);
  if (held == registry().streams.end()) return destroy_now(stream);
  held->second.is_abandoned = true;
}

}  // namespace serrate
