// What the portable kernel does only for float32.
#pragma once

#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/common/softmax.cuh"
#include "cuda/attention/forward/portable_loads.cuh"

namespace serrate::cuda {

// A tile of aligned rows on its way through the block's registers, where it is split into planes. What runs between
// fetch() and store() hides the latency of the loads.
template <class Config, class Tile>
class StagedFloats {
  static constexpr int kPanelPackets = 2 * Tile::kPanelChunks;  // Of four values.
  static constexpr int kPassRows = Config::kThreads / kPanelPackets;
  static constexpr int kPasses = Tile::kRows / kPassRows;
  static_assert(kPassRows % (1 << kMaxPackShift) == 0 && Tile::kRows % kPassRows == 0);

 public:
  __device__ __forceinline__ void fetch(const TileSource<float>& source) {
    const float* elements = source.at(row()) + 4 * packet();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool row_exists = (row() + pass * kPassRows) >> source.pack_shift < source.rows;
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel) {
        const int column = 4 * kPanelPackets * panel;
        const bool exists = row_exists && 4 * packet() + column < source.dim;
        // ptxas would move an __ldg past barriers, to just before its use.
        packets_[pass][panel] = exists ? __ldcg(reinterpret_cast<const float4*>(elements + column)) : float4{};
      }
      elements += (kPassRows >> source.pack_shift) * source.row_stride;
    }
  }

  // Rows from `read_rows` on may be left as they are.
  __device__ __forceinline__ void store(char* tile, int read_rows = Tile::kRows) const {
    tile += Tile::offset(row(), packet() / 2) + packet() % 2 * sizeof(uint2);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * kPassRows >= read_rows) break;
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel) {
        float4 rest = packets_[pass][panel];
        char* place = tile + Tile::offset(pass * kPassRows, panel * Tile::kPanelChunks);
#pragma unroll
        for (int plane = 0; plane < kFloatPlanes; ++plane) {
          *reinterpret_cast<uint2*>(place + plane * Tile::kBytes) = {peel_plane(rest.x, rest.y),
                                                                     peel_plane(rest.z, rest.w)};
        }
      }
    }
  }

 private:
  __device__ __forceinline__ static int row() { return threadIdx.x / kPanelPackets; }
  __device__ __forceinline__ static int packet() { return threadIdx.x % kPanelPackets; }

  float4 packets_[kPasses][Tile::kPanels];
};

// Calls meanwhile() once the loads are under way.
template <class Config, class Meanwhile>
__device__ __forceinline__ void stage_queries(char* tile, const TileSource<float>& source, Meanwhile&& meanwhile) {
  using Tile = typename Config::QueryTile;
  StagedFloats<Config, Tile> staged;
  staged.fetch(source);
  meanwhile();
  // A warp without queries reads nothing.
  const int rows = lesser(source.rows, Tile::kRows) << source.pack_shift;
  staged.store(tile, round_up(rows, Config::kTiles.warp_rows));
}

// Adds up the dot products of two warps that each hold half of the columns. There is room for only one warp's share,
// so the total goes back the same way. Every warp of the block calls both functions, with a barrier in between.
template <int kCount>
class ScoreExchange {
 public:
  static constexpr int kBytes = kCount * kWarpSize * sizeof(float);

  __device__ __forceinline__ ScoreExchange(char* room, bool is_first)
      : room_(reinterpret_cast<float*>(room) + lane_index()), is_first_(is_first) {}

  __device__ __forceinline__ void offer(const float (&scores)[kCount]) const {
    if (!is_first_) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) room_[i * kWarpSize] = scores[i];
  }

  __device__ __forceinline__ void total(float (&scores)[kCount]) const {
    if (!is_first_) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] += room_[i * kWarpSize];
#pragma unroll
      for (int i = 0; i < kCount; ++i) room_[i * kWarpSize] = scores[i];
    }
    __syncthreads();
    if (!is_first_) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) scores[i] = room_[i * kWarpSize];
  }

 private:
  float* room_;
  bool is_first_;
};

// Writes the lane's rows, from `first_column` on.
template <class Softmax, int kCount>
__device__ __forceinline__ void store_floats(const float (&sums)[kCount], const Softmax& softmax,
                                             const AttentionCall& call, const LaneRows& rows, int64_t first_query,
                                             int first_column) {
  const AttentionProblem& problem = call.problem;
  const int column = first_column + lane_column();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float factor = softmax.finish(problem, rows, first_query, row);
    if (rows.query[row] >= rows.queries) continue;
    float* out = output_row<float>(problem, rows, first_query, row) + column;
    const int columns = problem.value_dim - column;
    if (call.output_aligned) {
#pragma unroll
      for (int i = 2 * row; i < kCount; i += 4) {
        const float2 pair{sums[i] * factor, sums[i + 1] * factor};
        if (column_of(i) < columns) __stwb(reinterpret_cast<float2*>(out + column_of(i)), pair);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (row_of(i) == row && column_of(i) < columns) out[column_of(i)] = sums[i] * factor;
      }
    }
  }
}

}  // namespace serrate::cuda
