// Copies between a GPU and a caller's host memory. For a large one, each of the host's threads moves a part at a time
// through a pinned block of its own, and the call returns when all have arrived.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "core/context.hpp"

namespace serrate {

// The CPU's side of a context that open_context() made: its threads, for work on the host.
const Context& host_side(const std::shared_ptr<const Context>& context);

// For one thread at a time, with the device current. The work that it enqueued must end before it does.
class Transfers {
 public:
  explicit Transfers(const std::shared_ptr<const Context>& context) : context_(*context), host_(host_side(context)) {}

  // The source must outlive the work.
  void upload(void* destination, const void* source, int64_t bytes, void* stream);
  // The destination is complete once the stream's work has ended.
  void download(void* destination, const void* source, int64_t bytes, void* stream);
  void clear() {
    blocks_.clear();
    stream_ = nullptr;
  }

 private:
  struct Block {
    std::shared_ptr<void> memory, copied;  // `copied` is an event after its last transfer.
  };

  // Calls `move` with a block whose last transfer has ended, and the start and size of each part of the host's memory.
  void for_each_part(const void* host, int64_t bytes, void* stream,
                     const std::function<void(const Block&, int64_t, int64_t)>& move);

  const Context &context_, &host_;
  std::vector<Block> blocks_;
  std::shared_ptr<void> stream_;  // The caller's handle may mean another stream to another thread.
};

}  // namespace serrate
