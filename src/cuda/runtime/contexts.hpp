// Which driver context a call works in. No CUDA header is needed to call these.
//
// All that the library keeps belongs to the primary context of its device, which green contexts share. A default
// stream's handle names a stream of whichever context is current, so for those a green context stays current.
#pragma once

#include <optional>

#include "cuda/runtime/runtime.hpp"

namespace serrate::cuda {

// Makes the primary context of device `index` current for a scope, then restores the caller's context, or none.
class ContextScope {
 public:
  explicit ContextScope(int index);
  // For work on a caller's stream. Refuses one that is neither of the primary context nor of a green one.
  ContextScope(int index, void* stream);
  ~ContextScope() {
    if constexpr (kBuilt) leave();
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  void enter(void* context, void* current);
  void leave() noexcept;

  std::optional<void*> restored_;
};

// Within the stream's scope.
bool is_green(void* stream);

// cudaStreamPerThread.
bool is_per_thread(void* stream);

// Whether `stream` means, to this thread at this moment, the default stream of a context on device `index` that is not
// the primary one. Nothing can name that stream once its context is no longer current.
bool is_foreign_default(int index, void* stream);

}  // namespace serrate::cuda
