#include "runtime/allocator.hpp"

#include <algorithm>
#include <atomic>

#include "core/require.hpp"
#include "cuda/runtime/pools.hpp"
#include "runtime/context.hpp"

namespace serrate {
namespace {

// Beyond any memory, and far from overflow.
constexpr int64_t kNoLimit = int64_t{1} << 60;

constexpr uint64_t kNoThread = 0;

// Unlike a thread's id, this is never used again.
uint64_t this_thread() {
  static std::atomic<uint64_t> threads = kNoThread;
  thread_local const uint64_t number = ++threads;
  return number;
}

bool is_capturing([[maybe_unused]] void* stream) {
  if constexpr (cuda::kBuilt) return cuda::is_capturing(stream);
  return false;
}

void require_size(const char* name, int64_t bytes) {
  require(bytes >= 0, "{} is {}; it must not be negative", name, bytes);
}

}  // namespace

Allocator::Allocator(std::shared_ptr<const Context> context, const serrate_allocator_options& options)
    : context_(std::move(context)) {
  require(options.kind == SERRATE_ALLOCATOR_CACHING || options.kind == SERRATE_ALLOCATOR_DRIVER,
          "kind is {}; it must be SERRATE_ALLOCATOR_CACHING or SERRATE_ALLOCATOR_DRIVER", options.kind);
  require_size("limit_bytes", options.limit_bytes);
  counts_.limit_bytes = options.limit_bytes;
  const DeviceScope scope(*context_);
  pool_ = options.kind == SERRATE_ALLOCATOR_CACHING ? make_caching_pool(*context_) : make_driver_pool(*context_);
}

Allocator::~Allocator() {
  try {
    const DeviceScope scope(*context_);
    give_back_ended();
    give_back_strays();
    pool_.reset();
  } catch (const std::exception&) {  // The device has failed, or the process is exiting.
  }
}

Buffer Allocator::allocate(int64_t bytes, void* stream) {
  require_size("bytes", bytes);
  if (bytes == 0) return {};
  const DeviceScope scope(*context_, stream);
  require_supported(!context_->is_cuda() || !is_capturing(stream),
                    "stream is capturing a graph, whose replays would outlive the buffer; allocate before the capture");
  Leases fresh(1);
  const auto lease = fresh.begin();
  lease->bytes = bytes;
  add_stream(*lease, stream);
  {
    const std::lock_guard lock(mutex_);
    give_back_ended();
    give_back_strays();
    lease->block = take(bytes, stream);
    live_.splice(live_.end(), fresh);
    counts_.used_bytes += bytes;
    counts_.peak_used_bytes = greater(counts_.peak_used_bytes, counts_.used_bytes);
    ++counts_.allocations;
  }
  return {{lease->block.address, Ending{shared_from_this(), lease}}, bytes};
}

Pool::Block Allocator::take(int64_t bytes, void* stream) {
  const int64_t limit = counts_.limit_bytes == 0 ? kNoLimit : lesser(counts_.limit_bytes, kNoLimit);
  if (bytes > limit - counts_.used_bytes) {
    if (limit == kNoLimit)
      fail(SERRATE_ERROR_OUT_OF_MEMORY, "cannot allocate {} bytes; no device has that much", bytes);
    fail(SERRATE_ERROR_OUT_OF_MEMORY, "cannot allocate {} bytes; the allocator has {} in use and a limit of {}", bytes,
         counts_.used_bytes, limit);
  }
  for (bool trimmed = false;; trimmed = true) {
    try {
      return pool_->take(bytes, stream, limit);
    } catch (const Error& error) {
      if (error.code() != SERRATE_ERROR_OUT_OF_MEMORY) throw;
      if (trimmed) {
        fail(error.code(), "{} (asked for {}; the allocator has {} in use and {} reserved)", error.what(), bytes,
             counts_.used_bytes, pool_->reserved_bytes());
      }
    }
    pool_->trim(0);
  }
}

void Allocator::add_stream(Lease& lease, void* stream) const {
  if (!context_->is_cuda()) return;
  if constexpr (cuda::kBuilt) {
    // Allocating on the per-thread stream means this thread's. Recording it may mean any thread's.
    if (cuda::is_per_thread(stream)) lease.thread = lease.streams.empty() ? this_thread() : kNoThread;
    if (cuda::is_foreign_default(context_->device.device_index, stream)) lease.thread = kNoThread;
  }
  if (std::ranges::count(lease.streams, stream) > 0) return;
  lease.holds.push_back(hold_stream(stream));
  lease.streams.push_back(stream);
}

void Allocator::record_stream(const Buffer& buffer, void* stream) {
  const Ending* ending = std::get_deleter<Ending>(buffer.memory);
  if (ending == nullptr) return;
  const std::lock_guard lock(ending->allocator->mutex_);
  ending->allocator->add_stream(*ending->lease, stream);
}

void Allocator::end(Leases::iterator lease) noexcept {
  const std::lock_guard lock(mutex_);
  counts_.used_bytes -= lease->bytes;
  ended_.splice(ended_.end(), live_, lease);
  try {
    give_back_ended();
  } catch (const std::exception&) {  // A failed device shows in the next call on it.
  }
}

void Allocator::give_back_ended() {
  if (ended_.empty()) return;
  const DeviceScope scope(*context_);  // Here the null stream is the primary context's.
  for (auto lease = ended_.begin(); lease != ended_.end();) {
    // Taken out first: after a failure the block is lost, rather than reused too early or tried for ever.
    Leases leaving;
    leaving.splice(leaving.end(), ended_, lease++);
    const std::vector<void*>& streams = leaving.front().streams;
    if (leaving.front().thread && *leaving.front().thread != this_thread()) {
      strays_.splice(strays_.end(), leaving);
    } else if (std::ranges::any_of(streams, is_capturing)) {
      ended_.splice(lease, leaving);
    } else {
      pool_->give_back(leaving.front().block, streams);
    }
  }
}

void Allocator::give_back_strays() {
  if constexpr (cuda::kBuilt) {
    if (strays_.empty()) return;
    const DeviceScope scope(*context_);
    if (!cuda::wait_for_device()) return;
    Leases leaving;
    leaving.swap(strays_);
    for (const Lease& lease : leaving) pool_->give_back(lease.block, {});
  }
}

serrate_allocator_statistics Allocator::statistics() {
  const DeviceScope scope(*context_);
  const std::lock_guard lock(mutex_);
  counts_.reserved_bytes = pool_->reserved_bytes();
  counts_.live_buffers = static_cast<int64_t>(live_.size());
  return counts_;
}

void Allocator::trim(int64_t keep_bytes) {
  require_size("keep_bytes", keep_bytes);
  const DeviceScope scope(*context_);
  const std::lock_guard lock(mutex_);
  give_back_ended();
  give_back_strays();
  pool_->trim(keep_bytes);
}

void Allocator::set_limit(int64_t limit_bytes) {
  require_size("limit_bytes", limit_bytes);
  {
    const std::lock_guard lock(mutex_);
    counts_.limit_bytes = limit_bytes;
  }
  if (limit_bytes > 0) trim(limit_bytes);
}

}  // namespace serrate
