// Runs one batch at a time. On a GPU it has a stream and pinned memory of its own, so that lanes overlap each other and
// the host's work.
#pragma once

#include <map>

#include "runtime/memory.hpp"
#include "text/batch.hpp"

namespace serrate::text {

// The context's device must be current in each call.
class Lane {
 public:
  explicit Lane(std::shared_ptr<const Context> context) : context_(std::move(context)) {}
  ~Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  // On a GPU it only enqueues the work.
  void start(Batch batch, const int32_t* cancel);
  // Waits for the batch, and writes each sequence's result.
  void finish();
  // Waits for any batch that was not finished, and forgets it.
  void abandon() noexcept;
  void trim() { buffers_.clear(); }

 private:
  // Memory that stays at its address for as long as it is large enough.
  void* buffer(const std::string& name, int64_t bytes);

  std::shared_ptr<const Context> context_;
  void* stream_ = nullptr;
  std::map<std::string, Buffer> buffers_;
  std::optional<Batch> batch_;
  const float* results_ = nullptr;
  Fault* fault_ = nullptr;
};

}  // namespace serrate::text
