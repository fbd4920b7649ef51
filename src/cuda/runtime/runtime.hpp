// The CUDA run-time, as the layers above see it: no CUDA header is needed to call these.
#pragma once

#include <cstdint>
#include <optional>

#include "core/context.hpp"

namespace serrate::cuda {

// False in a CPU-only library. Call into src/cuda under `if constexpr (cuda::kBuilt)`, so that it still links.
inline constexpr bool kBuilt = SERRATE_WITH_CUDA;

serrate_cuda_info describe_driver();
serrate_device_info describe_device(int index);

// Starts the device, and fills in the rest of a context whose `device` is set.
void open_context(Context& context);
void close_context(const Context& context) noexcept;

// Makes the primary context of device `index` current. Returns the driver context to restore afterwards, if any.
std::optional<void*> select_device(int index);
void restore_driver_context(void* context) noexcept;

void* allocate(int64_t bytes);
void release(void* address) noexcept;

enum class Copy { kToDevice, kToHost, kOnDevice };
void copy(void* destination, const void* source, int64_t bytes, Copy direction, void* stream);
void fill(void* destination, int value, int64_t bytes, void* stream);

void* create_stream();
void synchronize(void* stream);
void destroy_stream(void* stream);

}  // namespace serrate::cuda
