// The warpgroup of the Hopper kernel that turns FP8 tiles into what the tensor cores take, within shared memory.
#pragma once

#include "cuda/attention/forward/pipeline_sm90.cuh"
#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/mma.cuh"

namespace serrate::cuda {

// Transposed values end with these, so that the product with them also sums the weights.
inline constexpr int kRowsOfOnes = 8;

// One warp's rows of a tile, 8 rows of 64 columns at a time. No two rows of a quarter of the warp meet in a bank.
template <class Config>
__device__ __forceinline__ void widen_rows(const char* from, char* to, int warp) {
  using Raw = typename Config::RawTile;
  using Wide = typename Config::ValueTile;
  constexpr int kRows = Config::kKeys / Config::kConvertingWarps, kPanels = Wide::kPanels;
  constexpr int kInFlight = 4, kPassRows = 8 * kInFlight / kPanels;
  const int row = warp * kRows + (lane_index() / 8 ^ lane_index() / 4 % 2 * 5), packet = lane_index() % 4;
  const uint32_t raw = Raw::offset(row, packet), wide = Wide::offset(row, 2 * packet);
#pragma unroll
  for (int first = 0; first < kRows; first += kPassRows) {
    uint4 bytes[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      bytes[i] = *reinterpret_cast<const uint4*>(from + Raw::advance(raw, first + i / kPanels * 8, i % kPanels * 2));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      char* const panel = to + (first + i / kPanels * 8) * Wide::kSwizzleBytes + i % kPanels * Wide::kPanelBytes;
      *reinterpret_cast<uint4*>(panel + wide) = widen_float8<Half>({bytes[i].x, bytes[i].y});
      *reinterpret_cast<uint4*>(panel + (wide ^ 16)) = widen_float8<Half>({bytes[i].z, bytes[i].w});
    }
  }
}

// One warp's 32 keys of a tile of values. FP8 products sum only along rows, so each column becomes a row. Within each
// 16, the keys take the order in which a quad holds their weights: 0, 1, 8, 9, 2, 3, 10, 11 and so on.
template <class Config>
__device__ __forceinline__ void transpose_rows(const char* from, char* to, int warp) {
  using Tile = typename Config::ValueTile;
  constexpr int kInFlight = 2;
  const int lane = lane_index();
  // A lane gets two columns. Half of the warp stores the odd one first, which avoids bank conflicts.
  const uint32_t first = lane < 16 ? 0x6420 : 0x7531, second = first ^ 0x1111;
  const uint32_t source = shared_address(from) + Config::RawTile::offset(32 * warp + lane, 0);
  const uint32_t target =
      shared_address(to) + Tile::offset(lane % 8 * 2 + (lane / 4 + lane / 8) % 2, 2 * warp + lane / 16);
#pragma unroll
  for (int chunk = 0; chunk < Config::kValueWidth / 16; chunk += kInFlight) {
    uint32_t words[kInFlight][4];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) load_matrices_transposed(words[i], source ^ 16 * (chunk + i));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const auto [a, b, c, d] = words[i];
      store_matrices(target + (chunk + i) * 16 * Tile::kSwizzleBytes, __byte_perm(a, b, first),
                     __byte_perm(a, b, second), __byte_perm(c, d, first), __byte_perm(c, d, second));
    }
  }
}

template <class Config>
__device__ __forceinline__ void convert_tiles(Pipeline<Config>& pipeline, int warp) {
  const int tensor = warp / Config::kConvertingWarps;
  warp %= Config::kConvertingWarps;
  const bool has_keys = Config::kWidensKeys && tensor == 1;
  auto& raw_ring = pipeline.raw_rings[has_keys];
  auto& ring = has_keys ? pipeline.k_ring : pipeline.v_ring;
  if constexpr (Config::kHasFloat8Weights) {
    constexpr uint32_t kOnes = 0x38383838;
    for (char* tile : pipeline.v)
      reinterpret_cast<uint2*>(tile + Config::kValueWidth * Config::kKeys)[warp * kWarpSize + lane_index()] = {kOnes,
                                                                                                               kOnes};
  }
  RingCursor<Pipeline<Config>::kRawStages> raw_at;
  RingCursor<Config::kStages> at;
  follow_items(pipeline, [&](const PostedItem& posted) {
#pragma unroll 1
    for (int left = uniform(posted.blocks); left > 0; --left, raw_at.advance(), at.advance()) {
      const char* const from = pipeline.raw[has_keys][raw_at.stage];
      char* const to = has_keys ? pipeline.k[at.stage] : pipeline.v[at.stage];
      raw_ring.wait_full(raw_at);
      ring.wait_empty(at);
      if constexpr (Config::kHasFloat8Weights) {
        transpose_rows<Config>(from, to, warp);
      } else {
        widen_rows<Config>(from, to, warp);
      }
      fence_async_proxy();
      __syncwarp();
      raw_ring.release(raw_at);
      if (elect_one()) ring.full[at.stage].arrive();
    }
  });
}

}  // namespace serrate::cuda
