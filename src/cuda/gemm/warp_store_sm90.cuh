// The GEMM's way out. A warp passes its own 16 rows through two boxes of shared memory to TMA, so none waits for
// another.
#pragma once

#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/tma_sm90.cuh"

namespace serrate::cuda {

using OutputBox = SharedTile<16, 128>;
// An epilogue finishes its accumulator a subtile at a time: one box of 16-bit elements, or two of 32-bit ones.
inline constexpr int kSubtileColumns = 64;
inline constexpr int kSubtileValues = kSubtileColumns / 2;  // In each lane.

class WarpStore {
 public:
  static constexpr int kSharedBytes = 2 * OutputBox::kBytes;

  __device__ __forceinline__ explicit WarpStore(uint8_t* boxes) : boxes_(boxes) {}

  // These two fill the next box, and return it ready for TMA.
  template <class T>
  __device__ __forceinline__ const uint8_t* stage_halves(const float (&values)[kSubtileValues]) {
    uint32_t pairs[kSubtileValues / 2];
#pragma unroll
    for (int i = 0; i < kSubtileValues / 2; ++i) pairs[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    return stage([&](uint8_t* box) {
      const uint32_t start = OutputBox::offset(lane_index() % 16, lane_index() / 16);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        store_matrices(shared_address(box) + OutputBox::advance(start, 0, i), pairs[4 * i], pairs[4 * i + 1],
                       pairs[4 * i + 2], pairs[4 * i + 3]);
      }
    });
  }

  // Takes half of a subtile.
  __device__ __forceinline__ const uint8_t* stage_words(const float* values) {
    return stage([&](uint8_t* box) {
      const uint32_t start = OutputBox::offset(lane_index() / 4, lane_index() % 4 / 2) + lane_index() % 2 * 8;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        *reinterpret_cast<float2*>(box + OutputBox::advance(start, i % 2 * 8, i / 2)) = {values[2 * i],
                                                                                         values[2 * i + 1]};
      }
    });
  }

  // issue(address) starts the box's TMA store.
  template <class Issue>
  __device__ __forceinline__ static void send(const uint8_t* box, Issue&& issue) {
    if (lane_index() != 0) return;
    issue(shared_address(box));
    commit_stores();
  }

  // Shared memory must outlive the stores that read it.
  __device__ __forceinline__ static void drain() {
    if (lane_index() == 0) wait_stores<0>();
  }

 private:
  template <class Fill>
  __device__ __forceinline__ const uint8_t* stage(Fill&& fill) {
    // The store before last has read the box that comes next.
    if (lane_index() == 0) wait_stores<1>();
    __syncwarp();
    offset_ ^= OutputBox::kBytes;
    fill(boxes_ + offset_);
    fence_async_proxy();
    __syncwarp();
    return boxes_ + offset_;
  }

  uint8_t* boxes_;
  uint32_t offset_ = 0;
};

}  // namespace serrate::cuda
