// What both kinds of allocator share: the limit, the statistics, and the streams that use each buffer.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "core/fork.hpp"
#include "runtime/memory.hpp"
#include "runtime/pool.hpp"
#include "serrate/allocator.h"

namespace serrate {

// Thread-safe, and selects its own device. Make it with std::make_shared: each buffer holds a share.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  Allocator(std::shared_ptr<const Context> context, const serrate_allocator_options& options);
  ~Allocator();

  Buffer allocate(int64_t bytes, void* stream);
  // Does nothing to a buffer that is not from an allocator.
  static void record_stream(const Buffer& buffer, void* stream);

  serrate_allocator_statistics statistics();
  void trim(int64_t keep_bytes);
  void set_limit(int64_t limit_bytes);

 private:
  struct Lease {
    Pool::Block block;
    int64_t bytes = 0;
    std::vector<void*> streams;  // None on the CPU. Listed apart from their holds, so that ending allocates nothing.
    std::vector<std::shared_ptr<void>> holds;
    // Some handles name another stream on another thread, or in another context. This is the only thread that can
    // name all of `streams`, or kNoThread.
    std::optional<uint64_t> thread;
  };
  using Leases = std::list<Lease>;
  struct Ending {
    std::shared_ptr<Allocator> allocator;
    Leases::iterator lease;

    void operator()(void*) const noexcept { allocator->end(lease); }
  };

  Pool::Block take(int64_t bytes, void* stream);
  void add_stream(Lease& lease, void* stream) const;
  void end(Leases::iterator lease) noexcept;
  void give_back_ended();
  void give_back_strays();

  const std::shared_ptr<const Context> context_;
  Mutex mutex_;
  std::unique_ptr<Pool> pool_;
  Leases live_;
  Leases ended_;   // These wait here while one of their streams is capturing a graph, and cannot take an event.
  Leases strays_;  // Ended where their streams could not be named, so only a wait for the device can free them.
  serrate_allocator_statistics counts_{};
};

}  // namespace serrate
