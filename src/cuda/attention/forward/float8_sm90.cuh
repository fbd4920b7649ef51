// What the Hopper kernel does only for FP8: a warpgroup that widens tiles, and the scales.
//
// The weights stay 16 bits wide, so the values must be too. That keeps their sums in float32, where the FP8 tensor
// cores would keep 14 bits, over any number of keys.
#pragma once

#include "cuda/attention/forward/pipeline_sm90.cuh"
#include "cuda/attention/forward/score_mod_sm90.cuh"
#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/packet.cuh"

namespace serrate::cuda {

// One warp's rows of each tile of K, or of V. They pass through its registers, 16 bytes to a lane. Every lane finds the
// page of a row of its own, so pages may have any size.
template <class Config>
class TileWidener {
  using Tile = typename Config::ValueTile;
  static constexpr int kRows = Config::kKeys / Config::kWideningWarps;
  static constexpr int kRowLanes = Config::kValueWidth / 16;
  static constexpr int kPassRows = kWarpSize / kRowLanes;
  static constexpr int kPasses = kRows / kPassRows;
  static constexpr int kInFlight = lesser(kPasses, 8);
  static constexpr int kLookups = ceil_div(kRows, kWarpSize);

 public:
  __device__ __forceinline__ TileWidener(const AttentionProblem& problem, Pipeline<Config>& pipeline, int warp)
      : pages_(problem.cache.pages),
        tensor_(warp < Config::kWideningWarps ? problem.v : problem.k),
        ring_(warp < Config::kWideningWarps ? pipeline.v_ring : pipeline.k_ring),
        tiles_(warp < Config::kWideningWarps ? pipeline.v[0] : pipeline.k[0]),
        first_row_(warp % Config::kWideningWarps * kRows),
        has_column_(16 * packet() < (warp < Config::kWideningWarps ? problem.value_dim : problem.head_dim)) {}

  __device__ __forceinline__ void load_blocks(const PostedItem& posted) {
    int key = posted.first_key + first_row_ + lane_index() % kRows;
    look_up(posted, key);
#pragma unroll 1
    for (int left = posted.blocks; left > 0; --left, at_.advance()) {
      find_rows(posted);
      Packet packets[kInFlight];
#pragma unroll
      for (int pass = 0; pass < kInFlight; ++pass) packets[pass] = fetch(pass);
      ring_.wait_empty(at_);
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        store(pass, packets[pass % kInFlight]);
        if (pass + kInFlight < kPasses) packets[pass % kInFlight] = fetch(pass + kInFlight);
        // The fence waits for every load, so the next block's must be early enough.
        if (pass == kPasses - kInFlight) look_up(posted, key += Config::kKeys);
      }
      fence_async_proxy();
      __syncwarp();
      if (elect_one()) ring_.full[at_.stage].arrive();
    }
  }

 private:
  __device__ __forceinline__ static int packet() { return lane_index() % kRowLanes; }

  __device__ __forceinline__ void look_up(const PostedItem& posted, int key) {
#pragma unroll
    for (int i = 0; i < kLookups; ++i)
      lookups_[i].start(pages_, posted.item.entry.sequence, key + i * kWarpSize, posted.item.entry.keys);
  }

  __device__ __forceinline__ void find_rows(const PostedItem& posted) {
#pragma unroll
    for (int i = 0; i < kLookups; ++i) {
      const CachePlace place = lookups_[i].place(pages_);
      const int64_t offset = tensor_.offset(place.entry, posted.item.entry.first_key + place.row, posted.kv_head);
      rows_[i] = place.entry < 0 ? 0 : reinterpret_cast<uint64_t>(tensor_.data) + offset;
    }
  }

  __device__ __forceinline__ Packet fetch(int pass) const {
    const int first = pass * kPassRows;
    const uint64_t row = __shfl_sync(kAllLanes, rows_[first / kWarpSize], first % kWarpSize + lane_index() / kRowLanes);
    return load_packet<Reuse::kNone>(reinterpret_cast<const Packet*>(row) + packet(), row != 0 && has_column_);
  }

  // Each second panel's lanes store their halves in the other order, which avoids bank conflicts.
  __device__ __forceinline__ void store(int pass, const Packet& bytes) const {
    const uint32_t swaps = packet() / 4 % 2;
    const uint2 low{bytes.values[0], bytes.values[1]}, high{bytes.values[2], bytes.values[3]};
    const uint32_t first = pass * kPassRows;
    const uint32_t start = Tile::offset(first % 8 + lane_index() / kRowLanes, 2 * packet() + swaps);
    char* const rows = tiles_ + at_.stage * Tile::kBytes + (first_row_ + first / 8 * 8) * Tile::kSwizzleBytes;
    *reinterpret_cast<uint4*>(rows + start) = widen_float8<typename Config::Element>(swaps ? high : low);
    *reinterpret_cast<uint4*>(rows + (start ^ 16)) = widen_float8<typename Config::Element>(swaps ? low : high);
  }

  const PageTable& pages_;
  const HeadRows& tensor_;
  Ring<Config::kStages>& ring_;
  char* tiles_;
  int first_row_;
  bool has_column_;
  RingCursor<Config::kStages> at_;
  PageLookup lookups_[kLookups];
  uint64_t rows_[kLookups];  // 0 for one that does not exist.
};

// Another policy for the scores, after the scales of the queries and the keys.
template <class Policy>
class ScaledScores : public Policy {
 public:
  template <class Position>
  __device__ __forceinline__ void begin_q_tile(const Position& at) {
    Policy::begin_q_tile(at);
    scale_ = at.call.problem.cache.dot_scale(at.rows().head, at.posted().kv_head);
  }

  template <class Scores, class Position>
  __device__ __forceinline__ auto begin_block(Scores& scores, const Position& at) {
    if constexpr (std::is_same_v<Policy, PlainScores>) {
      const float unit = scale_ * at.call.log2_unit;
      if (__all_sync(kAllLanes, unit > 0x1p-60F && unit < 0x1p60F)) return ScaledExponent{unit};
    }
#pragma unroll
    for (float& score : scores) score *= scale_;
    return Policy::begin_block(scores, at);
  }

 private:
  float scale_;
};

// Another RowState, and then the values' scale.
template <class RowState>
struct ScaledRows {
  using Element = typename RowState::Element;
  const RowState& state;
  float scale;

  __device__ __forceinline__ float finish(const AttentionProblem& problem, const LaneRows& rows, int64_t first_query,
                                          int row) const {
    return state.finish(problem, rows, first_query, row) * scale;
  }
};

}  // namespace serrate::cuda
