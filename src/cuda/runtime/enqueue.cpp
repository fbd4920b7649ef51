// Launches go straight to the driver: the run-time's look-ups would add to the host time of every call.
#include "cuda/runtime/enqueue.hpp"

#include <algorithm>

#include "cuda/runtime/driver.hpp"

namespace serrate::cuda {

// All that sm_86, sm_89 and sm_120 give a block. The portable path keeps to it on every card, so that any can test it.
constexpr int64_t kPortableSharedBytes = 99 * 1024;

void enqueue(const Launch& launch, const Grid& grid, const void* kernel, KernelHandle& handle, const void** arguments) {
  static auto* const launch_in_driver = find_in_driver<decltype(cuLaunchKernelEx)>("cuLaunchKernelEx");
  int64_t allowed = launch.context.shared_bytes_per_block;
  if (!launch.context.is_hopper() && !grid.has_substitute) allowed = std::min(allowed, kPortableSharedBytes);
  require_supported(grid.shared_bytes <= allowed,
                    "a kernel needs {} bytes of shared memory; this device and path allow {}", grid.shared_bytes,
                    allowed);
  cudaKernel_t known = handle.load(std::memory_order_acquire);
  if (known == nullptr) {
    check(cudaGetKernel(&known, kernel), "load a kernel");
    handle.store(known, std::memory_order_release);
  }
  CUlaunchAttribute attributes[2]{};
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[0].value.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attributes[1].value.clusterDim = {grid.cluster, 1, 1};
  const unsigned used = grid.cluster > 1 ? 2 : 1;
  const CUlaunchConfig config{.gridDimX = grid.blocks.x,
                              .gridDimY = grid.blocks.y,
                              .gridDimZ = grid.blocks.z,
                              .blockDimX = static_cast<unsigned>(grid.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(grid.shared_bytes),
                              .hStream = static_cast<CUstream>(launch.stream),
                              .attrs = attributes,
                              .numAttrs = launch.context.device.compute_capability >= 90 ? used : 0};
  check(launch_in_driver(&config, reinterpret_cast<CUfunction>(known), const_cast<void**>(arguments), nullptr),
        "launch a kernel");
}

}  // namespace serrate::cuda
