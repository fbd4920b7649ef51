#pragma once

#include "cuda/attention/common/accumulator.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared_tile.cuh"

namespace serrate::cuda {

// An aligned 16-bit bias, which a warp copies a block ahead into a tile of its own. Blocks start at multiples of 8
// keys.
template <class T, int kKeys>
class StagedBias {
 public:
  using Tile = SharedTile<16, 2 * kKeys>;

  __device__ __forceinline__ void begin(const ScoreTerm& bias, const LaneRows& rows) {
    const int column = 4 * lane_column();
    const T* head = static_cast<const T*>(bias.data) + rows.sequence * bias.batch_stride + rows.head * bias.head_stride;
#pragma unroll
    for (int row = 0; row < 2; ++row)
      rows_[row] = head + lesser(rows.query[row], rows.queries - 1) * bias.row_stride + column;
    keys_ = rows.keys - column;
  }

  __device__ __forceinline__ void fetch(uint32_t tile, int first_key) const {
    __syncwarp();
#pragma unroll
    for (int part = 0; part < kKeys / 32; ++part) {
      const uint32_t chunk = tile + Tile::offset(lane_index() / 4, lane_index() % 4 + 4 * part);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        copy_async(chunk + Tile::offset(8 * row, 0), rows_[row] + first_key + 32 * part, first_key + 32 * part < keys_);
      }
    }
    commit_copies();
  }

  // The scores are first multiplied by `factor`.
  __device__ __forceinline__ void add_to(float (&scores)[kKeys / 2], float factor, uint32_t tile) const {
    wait_copies<0>();
    __syncwarp();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      uint32_t words[4];
      load_matrices(words, tile + Tile::advance(Tile::offset(lane_index() % 16, lane_index() / 16), 0, step));
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const float2 pair = unpack_pair<T>(words[word]);
        const int i = 8 * step + 2 * word;
        scores[i] = fmaf(scores[i], factor, pair.x);
        scores[i + 1] = fmaf(scores[i + 1], factor, pair.y);
      }
    }
  }

 private:
  const T* rows_[2];
  int keys_;  // Counted from this lane's first column.
};

}  // namespace serrate::cuda
