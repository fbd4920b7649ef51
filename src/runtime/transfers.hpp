// Copies between a GPU and a caller's host memory. Large ones pass through two pinned blocks in turn: the host's
// threads fill or empty one while the copy engine works on the other.
#pragma once

#include <array>
#include <memory>

#include "core/context.hpp"

namespace serrate {

// The CPU's side of a context that open_context() made: its threads, for work on the host.
const Context& host_side(const std::shared_ptr<const Context>& context);

// For one thread at a time, with the device current. The work that it enqueued must end before it does.
class Transfers {
 public:
  explicit Transfers(const std::shared_ptr<const Context>& context) : host_(host_side(context)) {}

  // The source must outlive the work.
  void upload(void* destination, const void* source, int64_t bytes, void* stream);
  // The destination is complete once the stream's work has ended.
  void download(void* destination, const void* source, int64_t bytes, void* stream);

 private:
  struct Block {
    std::shared_ptr<void> memory, copied;  // `copied` is an event after its last transfer.
  };

  // The block for this part of a copy, once its last transfer has ended.
  const Block& free_block(int64_t part);

  const Context& host_;
  std::array<Block, 2> blocks_;
};

}  // namespace serrate
