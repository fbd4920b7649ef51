// The CUDA run-time, as the layers above see it: no CUDA header is needed to call these.
#pragma once

#include <cstdint>

#include "core/context.hpp"
#include "cuda/runtime/device_wait.hpp"

namespace serrate::cuda {

// False in a CPU-only library. Call into src/cuda under `if constexpr (cuda::kBuilt)`, so that it still links.
inline constexpr bool kBuilt = SERRATE_WITH_CUDA;

// An `if` for what only a CUDA context runs, which a CPU-only library leaves out. It takes no `else`.
#define SERRATE_IF_CUDA(context)         \
  if constexpr (::serrate::cuda::kBuilt) \
    if ((context).is_cuda())

serrate_cuda_info describe_driver();
serrate_device_info describe_device(int index);
// Fails with the reason if the library has no code that this card and the driver can run.
void require_usable(const serrate_device_info& device);

// Starts the device, and fills in the rest of a context whose `device` is set.
void open_context(Context& context);
void close_context(const Context& context) noexcept;

void* allocate(int64_t bytes);
// These two wait for nothing: CUDA says only that freeing may wait.
void release(void* address) noexcept;
void release_mapped(void* address) noexcept;
void release_after_stream(void* address, void* stream) noexcept;

enum class Copy {
  kToDevice,       // A source that is not page-locked has been read on return.
  kToDeviceLater,  // Any source must outlive the work.
  kToHost,
  kOnDevice
};
void copy(void* destination, const void* source, int64_t bytes, Copy direction, void* stream);
void fill(void* destination, int value, int64_t bytes, void* stream);

void synchronize(void* stream);

}  // namespace serrate::cuda
