// Where an allocator's memory comes from. A pool is used under its allocator's lock, with the device current.
#pragma once

#include <memory>
#include <span>

#include "core/context.hpp"

namespace serrate {

class Pool {
 public:
  struct Block {
    void* address = nullptr;
    int64_t bytes = 0;  // At least what was asked for.
  };

  virtual ~Pool() = default;

  // A block for work on `stream`. To make room for a new one, kept memory beyond `limit` in all is freed.
  virtual Block take(int64_t bytes, void* stream, int64_t limit) = 0;
  // The block is free once the work now enqueued on `streams` is done.
  virtual void give_back(Block block, std::span<void* const> streams) = 0;
  virtual void trim(int64_t keep_bytes) = 0;
  virtual int64_t reserved_bytes() const = 0;
};

std::unique_ptr<Pool> make_caching_pool(const Context& context);
std::unique_ptr<Pool> make_driver_pool(const Context& context);

}  // namespace serrate
