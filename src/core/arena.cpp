#include "core/arena.hpp"

#include "core/require.hpp"

namespace serrate {

void* Arena::take_bytes(int64_t count, int64_t element_bytes) {
  constexpr int64_t kMaxBytes = int64_t{1} << 60;
  require_supported(count >= 0 && count <= (kMaxBytes - used_) / element_bytes,
                    "these shapes need a workspace of more than 2^60 bytes");
  const int64_t offset = used_;
  used_ += round_up(count * element_bytes, kAlignment);
  if (workspace_ == nullptr || bytes_needed() > capacity_) return nullptr;
  return workspace_ + (-reinterpret_cast<uintptr_t>(workspace_) & (kAlignment - 1)) + offset;
}

void Arena::require_fit() const {
  require(capacity_ >= bytes_needed(), "workspace_bytes is {}; this call needs {}", capacity_, bytes_needed());
  require(workspace_ != nullptr || used_ == 0, "workspace is null; this call needs {} bytes", bytes_needed());
}

}  // namespace serrate
