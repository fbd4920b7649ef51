// Delta within the Hopper backward kernel. Where a tile of queries takes few steps, finding it anew for each costs less
// than a pass over `out` and `grad_out` before the kernel.
#pragma once

#include "cuda/attention/backward/pipeline_sm90.cuh"
#include "cuda/ptx/mma.cuh"

namespace serrate::cuda::backward {

// One warp goes through the steps in order.
template <class Config>
class DeltaFinder {
  using Tile = typename Config::QueryTile;

 public:
  __device__ __forceinline__ void serve(Pipeline<Config>& pipeline, const Step& step, float unit) {
    if constexpr (Config::kMayFindDelta) {
      if (step.flags & kFindsDelta) find(pipeline, unit);
      queries_.advance();
    }
  }

 private:
  __device__ __forceinline__ void find(Pipeline<Config>& pipeline, float unit) {
    const int lane = lane_index(), row = lane / 4;
    const uint32_t left_start = queries_.stage * Tile::kBytes + Tile::offset(lane % 16, lane / 16);
    const uint32_t right_start = out_.stage * Tile::kBytes + Tile::offset(lane % 8 + lane / 16 * 8, lane / 8 % 2);
    pipeline.out_ring.wait_full(out_);
#pragma unroll 1
    for (int first = 0; first < Config::kQueries; first += 16) {
      float dots[8] = {};  // Of every row of grad_out with every row of out. The diagonal is wanted.
#pragma unroll
      for (int part = 0; part < Config::kWidth / 16; part += 2) {
        uint32_t left[2][4], right[2][4];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          load_matrices(left[i], shared_address(pipeline.grad_out) + Tile::advance(left_start, first, part + i));
          load_matrices(right[i], shared_address(pipeline.out) + Tile::advance(right_start, first, part + i));
        }
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          mma<typename Config::Element>(dots, left[i], right[i][0], right[i][1]);
          mma<typename Config::Element>(dots + 4, left[i], right[i][2], right[i][3]);
        }
      }
      if (lane % 4 == row / 2) {
        float* terms = pipeline.terms[queries_.stage].minus_delta + first;
        terms[ColumnTerms::place(row)] = -unit * (row % 2 == 0 ? dots[0] : dots[1]);
        terms[ColumnTerms::place(row + 8)] = -unit * (row % 2 == 0 ? dots[6] : dots[7]);
      }
    }
    __syncwarp();
    pipeline.out_ring.release(out_);
    if (elect_one()) pipeline.query_ring.full[queries_.stage].arrive();
    out_.advance();
  }

  RingCursor<Config::kQueryStages> queries_;
  RingCursor<kOutStages> out_;
};

}  // namespace serrate::cuda::backward
