// Attention of few queries over many keys: sm_80 and later, aligned 16-bit queries. It is bound by memory.
//
// Work    A warp holds 16 rows: the queries of a sequence, for a pack of heads. split_kv.hpp says which keys it takes.
// Loads   Each warp has its own ring of K and V tiles, filled by cp.async, so no warp ever waits for another. Every
//         lane finds the page of one key, so pages may have any size.
// FP8     Tiles stay 8 bits wide, and are widened to float16 in registers. A lane then holds four neighbouring columns
//         rather than two pairs; see pair_column(). Bfloat16 queries are scaled into float16's range, row by row.
// Wide    Three warps share a pack of heads of more than 256, and add up their dot products. Values that are the keys'
//         first columns are read from the keys' tile.
// Tails   Rows past the KV chunk's end, or in no page, load as zeros: 0 * NaN in V would be NaN.
#pragma once

#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/common/mask.cuh"
#include "cuda/attention/common/page_lookup.cuh"
#include "cuda/attention/common/softmax.cuh"
#include "cuda/attention/common/warp_sums.cuh"
#include "cuda/attention/decode/line.cuh"
#include "cuda/attention/forward/kernels.hpp"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

template <class T, int kTileWidth, bool kFloat8Cache>
struct SplitConfig {
  using Element = T;
  using Operand = std::conditional_t<kFloat8Cache, Half, T>;
  static constexpr bool kIsFloat8 = kFloat8Cache;
  static constexpr int kElementBytes = kIsFloat8 ? 1 : 2;
  static constexpr SplitTiles kTiles = split_tiles(kTileWidth, kElementBytes);
  static constexpr bool kHasParts = kTiles.parts > 1;
  static constexpr int kBlockPacks = kTiles.warps / kTiles.parts;
  static constexpr int kWidth = kTileWidth / kTiles.parts;  // Of a warp.
  static constexpr int kRowBytes = kWidth * kElementBytes;
  static constexpr int kKeys = kTiles.keys;
  static constexpr int kStages = kTiles.stages;
  using Tile = SharedTile<kKeys, kRowBytes>;
  static constexpr int kStageBytes = 2 * Tile::kBytes;

  __device__ __forceinline__ static int first_column() {
    return kHasParts ? static_cast<int>(threadIdx.x) / kWarpSize * kWidth : 0;
  }
  __device__ __forceinline__ static bool loads_values(const AttentionCall& call) {
    return !kHasParts || !call.is_latent;
  }
};

// Loads the steps of one KV chunk, one after another.
template <class Config>
class StepLoader {
  using Tile = typename Config::Tile;
  static constexpr int kPassRows = kWarpSize / Tile::kPanelChunks;
  static constexpr int kRunKeys = 16;

 public:
  __device__ __forceinline__ StepLoader(const AttentionCall& call, int index, int64_t first_key, int kv_head,
                                        KeyRange keys)
      : problem_(call.problem),
        k_(first_byte(problem_.k, first_key, kv_head)),
        v_(first_byte(problem_.v, first_key, kv_head)),
        loads_values_(Config::loads_values(call)),
        index_(index),
        key_(keys.begin),
        end_(keys.end) {
    look_up();
  }

  // Commits a group of copies, even past the last step, so that the groups can be counted.
  __device__ __forceinline__ void load(uint32_t stage) {
    if (key_ < end_) {
      const CachePlace place = lookup_.place(problem_.cache.pages);
      const bool is_even = __all_sync(kAllLanes, place.entry >= 0 && place.row >= lane_index() % kRunKeys);
      lacks_page_ = lacks_page_ || (place.entry < 0 && own_key() < end_);
      key_ += Config::kKeys;
      look_up();
      const int64_t k_offset = byte_offset(problem_.k, place), v_offset = byte_offset(problem_.v, place);
      if (is_even) {
        load_runs(stage, k_, k_offset, problem_.k.row_stride, problem_.head_dim);
        if (loads_values_) load_runs(stage + Tile::kBytes, v_, v_offset, problem_.v.row_stride, problem_.value_dim);
      } else {
        const uint32_t existing = __ballot_sync(kAllLanes, place.entry >= 0);
#pragma unroll 2
        for (int row = first_row(); row < Config::kKeys; row += kPassRows) {
          const bool exists = (existing >> row & 1) != 0;
          load_row(stage, row, k_ + __shfl_sync(kAllLanes, k_offset, row), exists ? problem_.head_dim : 0);
          if (!loads_values_) continue;
          load_row(stage + Tile::kBytes, row, v_ + __shfl_sync(kAllLanes, v_offset, row),
                   exists ? problem_.value_dim : 0);
        }
      }
    }
    commit_copies();
  }

  // Whether one of this lane's keys was in no page.
  __device__ __forceinline__ bool lacks_page() const { return lacks_page_; }

 private:
  __device__ __forceinline__ static int first_row() { return lane_index() / Tile::kPanelChunks; }
  __device__ __forceinline__ static int chunk() { return lane_index() % Tile::kPanelChunks; }
  __device__ __forceinline__ int own_key() const { return key_ + lane_index() % Config::kKeys; }
  __device__ __forceinline__ void look_up() { lookup_.start(problem_.cache.pages, index_, own_key(), end_); }

  __device__ __forceinline__ static const char* first_byte(const HeadRows& tensor, int64_t row, int head) {
    return static_cast<const char*>(tensor.data) +
           (tensor.offset(0, row, head) + Config::first_column()) * Config::kElementBytes + 16 * chunk();
  }

  __device__ __forceinline__ static int64_t byte_offset(const HeadRows& tensor, CachePlace place) {
    const uint32_t entry = greater(place.entry, 0);
    return tensor.offset(entry, static_cast<uint32_t>(place.row), 0) * Config::kElementBytes;
  }

  __device__ __forceinline__ static void load_row(uint32_t tile, int row, const char* source, int dim) {
#pragma unroll
    for (int panel = 0; panel < Tile::kPanels; ++panel) {
      copy_async(tile + Tile::offset(row, chunk()) + panel * Tile::kPanelBytes, source + panel * Tile::kSwizzleBytes,
                 16 * chunk() + panel * Tile::kSwizzleBytes < (dim - Config::first_column()) * Config::kElementBytes);
    }
  }

  // The usual step: every key exists, and each run of them lies in one page. Lane r brings the offset of row r.
  __device__ __forceinline__ static void load_runs(uint32_t tile, const char* first, int64_t own_offset,
                                                   int64_t row_stride, int dim) {
#pragma unroll
    for (int run = 0; run < Config::kKeys; run += kRunKeys) {
      const char* source = first + __shfl_sync(kAllLanes, own_offset, run + first_row());
#pragma unroll
      for (int row = 0; row < kRunKeys; row += kPassRows, source += kPassRows * Config::kElementBytes * row_stride) {
        load_row(tile + (run + row / 8 * 8) * Tile::kSwizzleBytes, row % 8 + first_row(), source, dim);
      }
    }
  }

  const AttentionProblem& problem_;
  const char* k_;
  const char* v_;
  bool loads_values_;
  int index_;
  int key_;
  int end_;
  PageLookup lookup_;
  bool lacks_page_ = false;
};

// One warp's rows, over the keys of one KV chunk.
template <class Config>
class SplitRows {
  using T = typename Config::Element;
  using Operand = typename Config::Operand;
  using Tile = typename Config::Tile;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kSteps = Config::kWidth / 16;
  static constexpr bool kIsFloat8 = Config::kIsFloat8;

 public:
  __device__ __forceinline__ SplitRows(const AttentionCall& call, const LaneRows& rows, int64_t first_query,
                                       int kv_head)
      : call_(call), problem_(call.problem), rows_(rows), first_query_(first_query) {
    unmasked_ = visible_keys(problem_, rows.queries, rows.keys, 0, rows.queries).to_all;
#pragma unroll
    for (int row = 0; row < 2; ++row) load_query(row);
    if constexpr (kIsFloat8) {
      value_factor_ = problem_.cache.v_scales[kv_head];
#pragma unroll
      for (int row = 0; row < 2; ++row)
        score_factor_[row] = convert_query(row) * problem_.cache.dot_scale(rows.head, kv_head);
    }
  }

  __device__ __forceinline__ void add_step(uint32_t stage, int key) {
    float scores[kKeys / 2] = {};
    multiply_keys(scores, stage);
    if constexpr (kIsFloat8) {
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) scores[i] *= score_factor_[row_of(i)];
    }
    if constexpr (Config::kHasParts) sum_over_warps<Config::kTiles.parts>(scores, key / kKeys % 2);
    shape_scores<T>(scores, call_, rows_, key);
    if (key < unmasked_.begin || key + kKeys > unmasked_.end) mask_scores(scores, problem_, rows_, key);
    softmax_.update(scores, call_).apply(sums_);
    uint32_t weights[kKeys / 4];
    pack_weights<Operand>(weights, scores);
    add_values(weights, stage + (Config::loads_values(call_) ? Tile::kBytes : 0));
  }

  __device__ __forceinline__ void store_result() const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float factor = softmax_.finish(problem_, rows_, first_query_, row) * value_factor_;
      T* const out = output_row<T>(problem_, rows_, first_query_, row);
      for_each_pair(row, factor, [&](int column, float low, float high) {
        *reinterpret_cast<uint32_t*>(out + column) = pack_pair<T>(low, high);
      });
    }
  }

  __device__ __forceinline__ void store_kv_chunk(int team, bool has_start) const {
    const KeySplit& split = call_.split;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int64_t place = split.kv_chunk_row(problem_.heads, team, has_start, rows_.query[row], rows_.head);
      const PartialSoftmax partial{softmax_.row_max(row), softmax_.total(row)};
      if (exists(row) && Config::first_column() + lane_column() == 0) split.partials[place] = partial;
      float* const sums = split.sums + place * problem_.value_dim;
      for_each_pair(row, value_factor_, [&](int column, float low, float high) {
        *reinterpret_cast<float2*>(sums + column) = {low, high};
      });
    }
  }

 private:
  __device__ __forceinline__ bool exists(int row) const { return rows_.query[row] < rows_.queries; }

  // Where the lane's two pairs lie within the warp's first 16 columns, of the queries and of the sums alike.
  __device__ __forceinline__ static int pair_column(int pair) {
    return Config::first_column() + (kIsFloat8 ? 2 * lane_column() + 2 * pair : lane_column() + 8 * pair);
  }

  __device__ __forceinline__ void load_query(int row) {
    const int64_t start = problem_.q.offset(rows_.sequence, first_query_ + rows_.query[row], rows_.head);
    const int dim = exists(row) ? problem_.head_dim : 0;
    const auto load = [&](auto&& pair_at) {
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        const int column = i / 2 * 16 + pair_column(i % 2);
        query_[2 * i + row] = column < dim ? pair_at(column) : 0;
      }
    };
    if (kIsFloat8 && problem_.cache.has_float8_queries) {
      const auto* bytes = static_cast<const uint8_t*>(problem_.q.data) + start;
      return load([&](int column) {
        return widen_float8<T>({__ldg(reinterpret_cast<const uint16_t*>(bytes + column)), 0}).x;
      });
    }
    const T* const query = static_cast<const T*>(problem_.q.data) + start;
    load([&](int column) { return __ldg(reinterpret_cast<const uint32_t*>(query + column)); });
  }

  // Turns a row into float16, and returns the power of two that its products must be multiplied by.
  __device__ __forceinline__ float convert_query(int row) {
    if constexpr (kIsHalf<T>) return 1;
    HalfRange range;
#pragma unroll
    for (int i = row; i < 4 * kSteps; i += 2) range.add(query_[i]);
    const HalfScale scale(quad_max(range.largest()));
#pragma unroll
    for (int i = row; i < 4 * kSteps; i += 2) query_[i] = scale.convert(query_[i]);
    return scale.unit;
  }

  __device__ __forceinline__ void multiply_keys(float (&scores)[kKeys / 2], uint32_t tile) const {
    const uint32_t start = Tile::offset(lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2);
#pragma unroll
    for (int step = 0; step < Config::kRowBytes / 32; ++step) {
#pragma unroll
      for (int group = 0; group < kKeys / 16; ++group) {
        uint32_t words[4];
        load_matrices(words, tile + Tile::advance(start, 16 * group, step));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float* const tile_scores = &scores[8 * group + i / 2 * 4];
          if constexpr (kIsFloat8) {
            const uint2 pairs = widen_float8(words[i]);
            mma<Half>(tile_scores, &query_[8 * step + i % 2 * 4], pairs.x, pairs.y);
          } else if (i % 2 == 0) {
            mma<T>(tile_scores, &query_[4 * step], words[i], words[i + 1]);
          }
        }
      }
    }
  }

  __device__ __forceinline__ void add_values(const uint32_t (&weights)[kKeys / 4], uint32_t tile) {
    const uint32_t start = Tile::offset(lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int group = 0; group < kKeys / 16; ++group) {
#pragma unroll
      for (int step = 0; step < Config::kRowBytes / 32; ++step) {
        uint32_t words[4];
        load_matrices_transposed(words, tile + Tile::advance(start, 16 * group, step));
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          if constexpr (kIsFloat8) {
            // A word has two columns of two keys. The even columns go to one accumulator, and the odd to the next.
            const uint2 early = widen_float8(__byte_perm(words[i], 0, 0x3120));
            const uint2 late = widen_float8(__byte_perm(words[i + 1], 0, 0x3120));
            mma<Half>(&sums_[16 * step + 4 * i], &weights[4 * group], early.x, late.x);
            mma<Half>(&sums_[16 * step + 4 * i + 4], &weights[4 * group], early.y, late.y);
          } else {
            mma<T>(&sums_[8 * step + 2 * i], &weights[4 * group], words[i], words[i + 1]);
          }
        }
      }
    }
  }

  // Calls store(column, sum, next sum) for the lane's part of a row.
  template <class Store>
  __device__ __forceinline__ void for_each_pair(int row, float factor, Store&& store) const {
    const int dim = exists(row) ? problem_.value_dim : 0;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int column = i / 2 * 16 + pair_column(i % 2);
      const int low = i / 2 * 8 + 2 * row + i % 2 * (kIsFloat8 ? 1 : 4);
      if (column < dim) store(column, sums_[low] * factor, sums_[low + (kIsFloat8 ? 4 : 1)] * factor);
    }
  }

  const AttentionCall& call_;
  const AttentionProblem& problem_;
  LaneRows rows_;
  int64_t first_query_;
  KeyRange unmasked_;
  float score_factor_[2];
  float value_factor_ = 1;
  OnlineSoftmax<T, true> softmax_;
  uint32_t query_[4 * kSteps];
  float sums_[Config::kWidth / 2] = {};
};

// A row whose head is not in the pack gets a query past the sequence's end.
__device__ __forceinline__ LaneRows pack_rows(const AttentionProblem& problem, const KeySplit& split, int pack,
                                              int index, const Sequence& sequence) {
  const int row = lane_index() / 4;
  const int in_pack = row & ((1 << split.pack_shift) - 1);
  const int in_group = pack % split.group_packs * split.pack_heads + in_pack;
  const bool has_head = in_pack < split.pack_heads && in_group < problem.group_size();
  const int query = has_head ? row >> split.pack_shift : KeySplit::kRows;
  return {index,
          pack / split.group_packs * problem.group_size() + (has_head ? in_group : 0),
          {query, query + (8 >> split.pack_shift)},
          sequence.queries,
          sequence.keys};
}

static __device__ __noinline__ void report_bad_page(const AttentionCall& call, int index, KeyRange keys) {
  report_fault(call.faults, call.problem.cache.pages.check(index, keys.begin, keys.end));
}

template <class Config>
__device__ __forceinline__ void attend_kv_chunk(const AttentionCall& call, int team, int pack, int index,
                                                const Sequence& sequence, const KvChunk& kv_chunk, uint32_t ring) {
  constexpr int kRingBytes = Config::kStages * Config::kStageBytes;
  const KeySplit& split = call.split;
  const int kv_head = pack / split.group_packs;
  StepLoader<Config> loader(call, index, sequence.first_key, kv_head, kv_chunk.keys);
  uint32_t free_stage = 0;
  Config::kHasParts ? __syncthreads() : __syncwarp();
#pragma unroll 1
  for (; free_stage < kRingBytes - Config::kStageBytes; free_stage += Config::kStageBytes)
    loader.load(ring + free_stage);
  SplitRows<Config> rows(call, pack_rows(call.problem, split, pack, index, sequence), sequence.first_query, kv_head);
#pragma unroll 1
  for (int key = kv_chunk.keys.begin; key < kv_chunk.keys.end; key += Config::kKeys) {
    __syncwarp();
    loader.load(ring + free_stage);
    free_stage = free_stage == kRingBytes - Config::kStageBytes ? 0 : free_stage + Config::kStageBytes;
    wait_copies<Config::kStages - 1>();
    __syncwarp();
    rows.add_step(ring + free_stage, key);
  }
  kv_chunk.has_start&& kv_chunk.has_end ? rows.store_result() : rows.store_kv_chunk(team, kv_chunk.has_start);
  if (__any_sync(kAllLanes, loader.lacks_page()) && lane_index() == 0) report_bad_page(call, index, kv_chunk.keys);
}

template <class Config>
__global__ void __launch_bounds__(Config::kTiles.warps* kWarpSize, kMostSplitBlocks)
    attention_split(const __grid_constant__ AttentionCall call) {
  extern __shared__ __align__(1024) char shared[];
  let_next_grid_start();
  const KeySplit& split = call.split;
  const int warp = static_cast<int>(blockIdx.x) * Config::kBlockPacks + (Config::kHasParts ? 0 : warp_index());
  const int team = warp / split.packs;
  const int pack = warp % split.packs;
  const uint32_t ring = shared_address(shared) + warp_index() * Config::kStages * Config::kStageBytes;
  const bool is_recorder = team < split.teams && pack == 0 && lane_index() == 0 && Config::first_column() == 0;
  for_each_kv_chunk(call, team, is_recorder, [&](int index, const Sequence& sequence, const KvChunk& kv_chunk) {
    attend_kv_chunk<Config>(call, team, pack, index, sequence, kv_chunk, ring);
  });
  if (blockIdx.x == 0) wait_for_prior_grid();  // The stream must not go on while the first kernel still runs.
}

template <class T, int kWidth>
void launch_split_width(const Launch& launch, const AttentionCall& call) {
  const auto launch_config = [&]<class Config>(Config) {
    constexpr int kThreads = Config::kTiles.warps * kWarpSize;
    constexpr int kBytes = Config::kTiles.warps * Config::kStages * Config::kStageBytes;
    resident_blocks<attention_split<Config>>(launch.context, kThreads, kBytes);
    const Grid grid{dim3(ceil_div(call.split.teams * call.split.packs, Config::kBlockPacks)), kThreads, kBytes};
    launch_kernel<attention_split<Config>>(launch, grid, call);
  };
  if (call.problem.cache.is_float8) return launch_config(SplitConfig<T, kWidth, true>{});
  launch_config(SplitConfig<T, kWidth, false>{});
}

}  // namespace serrate::cuda
