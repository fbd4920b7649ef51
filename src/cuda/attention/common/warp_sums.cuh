// Adds up the dot products of warps that each hold a part of the columns.
#pragma once

#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {

// Every warp of the block gets the same sums. Calls must alternate `buffer` between 0 and 1.
template <int kWarps, int kCount>
__device__ __forceinline__ void sum_over_warps(float (&scores)[kCount], int buffer) {
  __shared__ float4 shares[2][kCount / 4][kWarps * kWarpSize];
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    shares[buffer][i / 4][threadIdx.x] = {scores[i], scores[i + 1], scores[i + 2], scores[i + 3]};
    scores[i] = scores[i + 1] = scores[i + 2] = scores[i + 3] = 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const float4 share = shares[buffer][i / 4][warp * kWarpSize + lane_index()];
      scores[i] += share.x;
      scores[i + 1] += share.y;
      scores[i + 2] += share.z;
      scores[i + 3] += share.w;
    }
  }
}

}  // namespace serrate::cuda
