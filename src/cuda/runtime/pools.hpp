// Events and the driver's memory pools, for the allocators. No CUDA header is needed to call these.
#pragma once

#include <cstdint>
#include <span>

#include "serrate/core.h"

namespace serrate::cuda {

// Also true of the legacy stream while it would join another stream's capture.
bool is_capturing(void* stream);

void* create_event();
void destroy_event(void* event) noexcept;
void record_event(void* event, void* stream);
bool is_event_done(void* event);
void wait_in_stream(void* stream, void* event);

class MemoryPool {
 public:
  explicit MemoryPool(const serrate_device_info& device);
  ~MemoryPool();
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  void* allocate(int64_t bytes, void* stream);
  // Frees after the work that is enqueued on each of `streams`, and delays none of them.
  void release(void* address, std::span<void* const> streams);
  void trim(int64_t keep_bytes);
  int64_t reserved_bytes() const;

 private:
  void close() noexcept;

  int64_t device_bytes_;
  void* pool_ = nullptr;
  void* event_ = nullptr;
  void* shared_frees_ = nullptr;  // The stream that frees what several streams used.
  void* every_free_ = nullptr;    // A stream that ends after every free so far.
};

}  // namespace serrate::cuda
