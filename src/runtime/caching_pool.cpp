// Keeps freed blocks, each with an event for every stream that used it.
#include <algorithm>
#include <bit>
#include <map>
#include <vector>

#include "cuda/runtime/pools.hpp"
#include "cuda/runtime/replay.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"

namespace serrate {
namespace {

// Eight sizes to each doubling: at most an eighth is wasted, and batches of similar size share blocks.
int64_t size_class(int64_t bytes) {
  constexpr int64_t kSmallest = 512;
  return round_up(bytes, greater(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes))) / 8, kSmallest));
}

class CachingPool final : public Pool {
 public:
  explicit CachingPool(const Context& context) : context_(context) {}

  ~CachingPool() override {
    try {
      trim(0);
    } catch (const std::exception&) {  // The device has failed, or the process is exiting.
    }
    if constexpr (cuda::kBuilt) std::ranges::for_each(spare_events_, cuda::destroy_event);
  }

  Block take(int64_t bytes, void* stream, int64_t limit) override {
    const int64_t size = size_class(bytes);
    for (auto kept = kept_.lower_bound(size); kept != kept_.end() && kept->first < 2 * size; ++kept) {
      if (hand_over(kept->second, stream)) return remove(kept);
    }
    trim(limit - size);
    const Block block{allocate_memory(context_, size), size};
    reserved_ += size;
    return block;
  }

  void give_back(Block block, std::span<void* const> streams) override {
    Kept kept{block.address, {}};
    try {
      for (void* stream : streams) add_use(kept, stream);
      kept_.emplace(block.bytes, Kept{})->second = std::move(kept);
    } catch (const std::exception&) {  // Without memory to note the block, it is released rather than lost.
      spare(kept);
      for (void* stream : streams) synchronize_stream(context_, stream);
      release(block);
    }
  }

  void trim(int64_t keep_bytes) override {
    while (reserved_ > keep_bytes && !kept_.empty()) {
      const auto largest = std::prev(kept_.end());
      if constexpr (cuda::kBuilt) {
        for (const Use& use : largest->second.uses) cuda::wait_for_event(use.event);
      }
      release(remove(largest));
    }
  }

  int64_t reserved_bytes() const override { return reserved_; }

 private:
  struct Use {
    void* stream;
    void* event;
  };
  struct Kept {
    void* address;
    std::vector<Use> uses;
  };
  using BySize = std::multimap<int64_t, Kept>;

  // Whether work enqueued on `stream` from now on may use the block.
  static bool hand_over(const Kept& kept, void* stream) {
    if constexpr (cuda::kBuilt) {
      for (const Use& use : kept.uses) {
        if (use.stream != stream && !cuda::is_event_done(use.event)) return false;
      }
      // Equal handles can be different streams: the per-thread stream, or a new one at a destroyed one's address.
      for (const Use& use : kept.uses) {
        if (use.stream == stream) cuda::wait_in_stream(stream, use.event);
      }
    }
    return true;
  }

  void add_use([[maybe_unused]] Kept& kept, [[maybe_unused]] void* stream) {
    if constexpr (cuda::kBuilt) {
      if (spare_events_.empty()) {
        spare_events_.reserve(std::bit_ceil(events_ + 1));  // So that spare() never allocates.
        spare_events_.push_back(cuda::create_event());
        ++events_;
      }
      cuda::record_event(spare_events_.back(), stream);
      kept.uses.push_back({stream, spare_events_.back()});
      spare_events_.pop_back();
    }
  }

  void spare(const Kept& kept) {
    for (const Use& use : kept.uses) spare_events_.push_back(use.event);
  }

  void release(Block block) {
    release_memory(context_, block.address);
    reserved_ -= block.bytes;
  }

  Block remove(BySize::iterator kept) {
    const Block block{kept->second.address, kept->first};
    spare(kept->second);
    kept_.erase(kept);
    return block;
  }

  const Context& context_;
  BySize kept_;
  std::vector<void*> spare_events_;
  [[maybe_unused]] size_t events_ = 0;
  int64_t reserved_ = 0;
};

}  // namespace

std::unique_ptr<Pool> make_caching_pool(const Context& context) { return std::make_unique<CachingPool>(context); }

}  // namespace serrate
