#include "runtime/transfers.hpp"

#include <cstring>

#include "cpu/threads/parallel.hpp"
#include "cuda/runtime/pools.hpp"
#include "cuda/runtime/replay.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate {
#if SERRATE_WITH_CUDA
namespace {

constexpr int64_t kBlockBytes = int64_t{16} << 20;
constexpr int64_t kLeastStagedBytes = int64_t{2} << 20;
constexpr int64_t kBytesForAThread = int64_t{512} << 10;

bool is_staged(const void* host, int64_t bytes) { return bytes >= kLeastStagedBytes && !cuda::is_pinned(host); }

int64_t bytes_of_part(int64_t part, int64_t bytes) { return lesser(kBlockBytes, bytes - part * kBlockBytes); }

void copy_on_threads(const Context& host, void* destination, const void* source, int64_t bytes) {
  cpu::parallel_for(host, ceil_div(bytes, kBytesForAThread), [&](int64_t item, int) {
    const int64_t first = item * kBytesForAThread;
    std::memcpy(static_cast<char*>(destination) + first, static_cast<const char*>(source) + first,
                lesser(kBytesForAThread, bytes - first));
  });
}

}  // namespace

const Transfers::Block& Transfers::free_block(int64_t part) {
  Block& block = blocks_[part % 2];
  if (!block.memory) block = {cuda::allocate_mapped(kBlockBytes), {cuda::create_event(), cuda::destroy_event}};
  cuda::wait_for_event(block.copied.get());
  return block;
}

void Transfers::upload(void* destination, const void* source, int64_t bytes, void* stream) {
  if (bytes == 0) return;
  if (!is_staged(source, bytes)) return cuda::copy(destination, source, bytes, cuda::Copy::kToDeviceLater, stream);
  for (int64_t part = 0; part * kBlockBytes < bytes; ++part) {
    const Block& block = free_block(part);
    const int64_t first = part * kBlockBytes, count = bytes_of_part(part, bytes);
    copy_on_threads(host_, block.memory.get(), static_cast<const char*>(source) + first, count);
    cuda::copy(static_cast<char*>(destination) + first, block.memory.get(), count, cuda::Copy::kToDeviceLater, stream);
    cuda::record_event(block.copied.get(), stream);
  }
}

void Transfers::download(void* destination, const void* source, int64_t bytes, void* stream) {
  if (bytes == 0) return;
  if (!is_staged(destination, bytes)) return cuda::enqueue_download(destination, source, bytes, stream);
  const int64_t parts = ceil_div(bytes, kBlockBytes);
  for (int64_t part = 0; part <= parts; ++part) {
    if (part < parts) {
      const Block& block = free_block(part);
      cuda::enqueue_download(block.memory.get(), static_cast<const char*>(source) + part * kBlockBytes,
                             bytes_of_part(part, bytes), stream);
      cuda::record_event(block.copied.get(), stream);
    }
    if (part == 0) continue;
    copy_on_threads(host_, static_cast<char*>(destination) + (part - 1) * kBlockBytes,
                    free_block(part - 1).memory.get(), bytes_of_part(part - 1, bytes));
  }
}
#endif

}  // namespace serrate
