#include "runtime/transfers.hpp"

#include <atomic>
#include <cstring>
#include <exception>

#include "cpu/threads/parallel.hpp"
#include "cuda/runtime/pools.hpp"
#include "cuda/runtime/replay.hpp"
#include "cuda/runtime/runtime.hpp"
#include "runtime/context.hpp"

namespace serrate {
#if SERRATE_WITH_CUDA
namespace {

// A huge page. Two threads that touch a new one would both clear it.
constexpr int64_t kBlockBytes = int64_t{2} << 20;
constexpr int64_t kMostBlocks = 16;

bool is_staged(const void* host, int64_t bytes) { return bytes >= 2 * kBlockBytes && !cuda::is_pinned(host); }

}  // namespace

void Transfers::for_each_part(const void* host, int64_t bytes, void* stream,
                              const std::function<void(const Block&, int64_t, int64_t)>& move) {
  const auto lead = static_cast<int64_t>(reinterpret_cast<uintptr_t>(host) % kBlockBytes);
  const int64_t parts = ceil_div(lead + bytes, kBlockBytes),
                movers = lesser(lesser(parts, kMostBlocks), int64_t{host_.processors()});
  cuda::synchronize(stream);
  const DeviceScope primary(context_);  // What is made here outlives any green context that the caller is in.
  if (!stream_) stream_ = {cuda::create_stream(), cuda::discard_stream};
  while (std::ssize(blocks_) < movers) {
    blocks_.push_back({cuda::allocate_mapped(kBlockBytes), {cuda::create_event(), cuda::destroy_event}});
  }
  std::atomic<int64_t> next = 0;
  std::vector<std::exception_ptr> errors(movers);
  cpu::parallel_for(host_, movers, [&](int64_t mover, int) {
    try {
      const DeviceScope scope(context_);
      for (int64_t part = next++; part < parts; part = next++) {
        const int64_t first = greater<int64_t>(part * kBlockBytes - lead, 0);
        cuda::wait_for_event(blocks_[mover].copied.get());
        move(blocks_[mover], first, lesser((part + 1) * kBlockBytes - lead, bytes) - first);
      }
    } catch (...) {
      errors[mover] = std::current_exception();
    }
  });
  cuda::synchronize(stream_.get());
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void Transfers::upload(void* destination, const void* source, int64_t bytes, void* stream) {
  if (bytes == 0) return;
  if (!is_staged(source, bytes)) return cuda::copy(destination, source, bytes, cuda::Copy::kToDeviceLater, stream);
  for_each_part(source, bytes, stream, [&](const Block& block, int64_t first, int64_t count) {
    std::memcpy(block.memory.get(), static_cast<const char*>(source) + first, count);
    cuda::copy(static_cast<char*>(destination) + first, block.memory.get(), count, cuda::Copy::kToDeviceLater,
               stream_.get());
    cuda::record_event(block.copied.get(), stream_.get());
  });
}

void Transfers::download(void* destination, const void* source, int64_t bytes, void* stream) {
  if (bytes == 0) return;
  if (!is_staged(destination, bytes)) return cuda::enqueue_download(destination, source, bytes, stream);
  for_each_part(destination, bytes, stream, [&](const Block& block, int64_t first, int64_t count) {
    char* to = static_cast<char*>(destination) + first;
    cuda::enqueue_download(block.memory.get(), static_cast<const char*>(source) + first, count, stream_.get());
    cuda::record_event(block.copied.get(), stream_.get());
    *static_cast<volatile char*>(to) = 0;  // A new page is then cleared while the part is on its way.
    cuda::wait_for_event(block.copied.get());
    std::memcpy(to, block.memory.get(), count);
  });
}
#endif

}  // namespace serrate
