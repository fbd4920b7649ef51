// Reductions over the threads that hold a row: part of a warp, a block, or a cluster of blocks.
#pragma once

#include "cuda/norm/row_split.hpp"
#include "cuda/ptx/packet.cuh"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

// The threads that hold one chunk. Every thread of the block must take part in each reduction.
struct Group {
  int threads;
  int lane;
  int index;  // Within the block.
  uint32_t cluster_blocks;

  __device__ explicit Group(const RowSplit& split) : threads(split.threads), cluster_blocks(split.cluster_blocks()) {
    const auto thread = static_cast<int>(threadIdx.x);
    lane = split.log2_groups == 0 ? thread : thread & (threads - 1);
    index = split.log2_groups == 0 ? 0 : thread >> (__ffs(threads) - 1);
#if __CUDA_ARCH__ >= 900
    // No block may be written to before it has started.
    if (cluster_blocks > 1)
      asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
#endif
  }

  // Gives every thread the same bits. Zero must be neutral to `combine`. Two reductions in a row of the same type and
  // count must differ in `buffer`, which is 0 or 1.
  template <class Value, int kCount, class Combine>
  __device__ __forceinline__ void reduce(Value (&values)[kCount], int buffer, Combine combine) const {
    __shared__ Value of_warps[2][kCount][kWarpSize];
    if (threads < kWarpSize) return exchange(values, threads, combine);
    exchange(values, kWarpSize, combine);
    if (threads == kWarpSize) return;
    if (lane_index() == 0) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) of_warps[buffer][i][lane / kWarpSize] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values[i] = lane_index() * kWarpSize < threads ? of_warps[buffer][i][lane_index()] : 0;
    exchange(values, kWarpSize, combine);
    if (cluster_blocks > 1) exchange_with_cluster(values, buffer, combine);
  }

  template <class Value, int kCount>
  __device__ __forceinline__ void sum(Value (&values)[kCount], int buffer) const {
    reduce(values, buffer, Plus());
  }

 private:
  // Each block writes its values into every block's shared memory, so none is touched after the barrier.
  template <class Value, int kCount, class Combine>
  __device__ __forceinline__ void exchange_with_cluster(Value (&values)[kCount], int buffer, Combine combine) const {
#if __CUDA_ARCH__ >= 900
    __shared__ Value of_blocks[2][kMostClusterBlocks][kCount];
    if (threadIdx.x < cluster_blocks) {
      uint32_t slot = shared_address(of_blocks[buffer][__clusterRelativeBlockRank()]);
      asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(slot) : "r"(threadIdx.x));
      uint32_t words[sizeof values / 4];
      memcpy(words, values, sizeof values);
#pragma unroll
      for (const uint32_t word : words) {
        asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(slot), "r"(word) : "memory");
        slot += 4;
      }
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
    const uint32_t block = threadIdx.x % kMostClusterBlocks;
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = block < cluster_blocks ? of_blocks[buffer][block][i] : 0;
    exchange(values, kMostClusterBlocks, combine);
#endif
  }

  template <class Value, int kCount, class Combine>
  __device__ __forceinline__ static void exchange(Value (&values)[kCount], int lanes, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize && distance < lanes; distance *= 2) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = combine(values[i], __shfl_xor_sync(kAllLanes, values[i], distance));
    }
  }
};

}  // namespace serrate::cuda
