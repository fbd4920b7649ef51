// Leaves reuse to the CUDA driver, or on the CPU to the system's allocator.
#include "cuda/runtime/pools.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"

namespace serrate {
namespace {

class SystemPool final : public Pool {
 public:
  explicit SystemPool(const Context& context) : context_(context) {}

  Block take(int64_t bytes, void*, int64_t) override {
    const Block block{allocate_memory(context_, bytes), bytes};
    reserved_ += bytes;
    return block;
  }
  void give_back(Block block, std::span<void* const>) override {
    release_memory(context_, block.address);
    reserved_ -= block.bytes;
  }
  void trim(int64_t) override {}
  int64_t reserved_bytes() const override { return reserved_; }

 private:
  const Context& context_;
  int64_t reserved_ = 0;
};

// A template only so that a CPU-only library does not compile it.
template <class MemoryPool>
class DevicePool final : public Pool {
 public:
  explicit DevicePool(const Context& context) : pool_(context.device) {}

  Block take(int64_t bytes, void* stream, int64_t limit) override {
    const int64_t before = pool_.reserved_bytes();
    const Block block{pool_.allocate(bytes, stream), bytes};
    if (pool_.reserved_bytes() > greater(before, limit)) pool_.trim(limit);
    return block;
  }
  void give_back(Block block, std::span<void* const> streams) override { pool_.release(block.address, streams); }
  void trim(int64_t keep_bytes) override {
    if (pool_.reserved_bytes() > keep_bytes) pool_.trim(keep_bytes);
  }
  int64_t reserved_bytes() const override { return pool_.reserved_bytes(); }

 private:
  MemoryPool pool_;
};

}  // namespace

std::unique_ptr<Pool> make_driver_pool(const Context& context) {
  SERRATE_IF_CUDA (context) return std::make_unique<DevicePool<cuda::MemoryPool>>(context);
  return std::make_unique<SystemPool>(context);
}

}  // namespace serrate
