// Attention over long sequences with mma.sync: sm_80 and later, any type, head size, stride and alignment.
//
// Work    Persistent blocks; an item is one Q tile, whose rows are dealt to the warps.
// Tiles   One each of Q, K and V in shared memory. V loads under the product with K, and the next K under the rest.
// Float32 Each tile is split into three bfloat16 planes on its way through registers; see mma_planes(). Few rows of
//         the widest heads fit, so there two warps share their rows and take half of the columns each.
// Caches  Pages and FP8 are read by the kernels for shaped scores, so that the plain ones know nothing of them.
// Wide    Heads of more than 256 pass through the tiles a slice at a time, and the scores are computed again for each
//         slice of the values.
// Tails   Rows past a sequence's end and columns past the head size load as zeros: 0 * NaN in V would be NaN.
#pragma once

#include "cuda/attention/common/dropout.cuh"
#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/common/hstu.cuh"
#include "cuda/attention/common/mask.cuh"
#include "cuda/attention/common/softmax.cuh"
#include "cuda/attention/forward/kernels.hpp"
#include "cuda/attention/forward/portable_float.cuh"
#include "cuda/attention/forward/portable_loads.cuh"
#include "cuda/attention/forward/tiles.hpp"
#include "cuda/attention/forward/work_reader.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

// kAny also takes heads of more than 256, and FP8 queries. Those would cost the others registers.
enum class PortableKind { kSoftmax, kHstu, kAny };

template <class T, int kTileWidth, bool kShapedScores,
          PortableTiles kSizes = portable_tiles(kTileWidth, kShapedScores, std::is_same_v<T, float>),
          PortableKind kKind = PortableKind::kSoftmax>
struct PortableConfig {
  using Element = T;
  static constexpr int kWidth = kTileWidth;
  static constexpr bool kShaped = kShapedScores;
  static constexpr bool kIsHstu = kKind == PortableKind::kHstu;
  static constexpr bool kTakesAny = kKind == PortableKind::kAny;
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  static constexpr PortableTiles kTiles = kSizes;
  static constexpr int kThreads = kTiles.warps * kTiles.parts * kWarpSize;
  // On a multiprocessor, which caps the registers.
  static constexpr int kLeastBlocks = kIsFloat && kWidth == 32 ? 4 : kWidth <= 64 ? 3 : 1;
  static constexpr int kWarpWidth = kWidth / kTiles.parts;
  static constexpr int kStrips = kTiles.warp_rows / 16;  // Of 16 rows, in each warp.
  static constexpr int kKeys = kTiles.keys;
  static constexpr int kPlanes = kIsFloat ? kFloatPlanes : 1;
  using QueryTile = SharedTile<kTiles.warps * kTiles.warp_rows, 2 * kWidth>;
  using KeyTile = SharedTile<kKeys, 2 * kWidth>;
  static constexpr int kKeyOffset = kPlanes * QueryTile::kBytes;
  static constexpr int kValueOffset = kKeyOffset + kPlanes * KeyTile::kBytes;
  using Exchange = ScoreExchange<kKeys / 2>;
  static constexpr int kExchangeOffset = kValueOffset + kPlanes * KeyTile::kBytes;
  static constexpr int kItemOffset = kExchangeOffset + (kTiles.parts - 1) * kTiles.warps * Exchange::kBytes;
  static constexpr int kSharedBytes = kItemOffset + sizeof(WorkItem);
  static_assert(kTiles.parts == 1 || (kTiles.parts == 2 && kStrips == 1 && kIsFloat));

  __device__ __forceinline__ static int row_warp() {
    return kTiles.parts == 1 ? warp_index() : warp_index() % kTiles.warps;
  }
  __device__ __forceinline__ static int first_column() {
    return kTiles.parts == 1 ? 0 : warp_index() / kTiles.warps * kWarpWidth;
  }
  __device__ __forceinline__ static Exchange exchange(char* shared) {
    return {shared + kExchangeOffset + row_warp() * Exchange::kBytes, first_column() == 0};
  }
};

// One warp's rows of an item.
template <class Config>
class PortableWarp {
  using T = typename Config::Element;
  using QueryTile = typename Config::QueryTile;
  using KeyTile = typename Config::KeyTile;
  static constexpr int kStrips = Config::kStrips;

 public:
  using Scores = float[kStrips][Config::kKeys / 2];

  __device__ __forceinline__ PortableWarp(const AttentionCall& call, const WorkItem& item, uint32_t shared)
      : call_(call), item_(item), shared_(shared), first_row_(Config::row_warp() * 16 * kStrips) {
    const int shift = call.tiling.pack_shift;
    const int query = item.query + (first_row_ >> shift);
    const int count = 16 * kStrips >> shift;
    visible_ = Config::kIsHstu ? HstuTiles::of(call.problem, item.entry).visible(query, count)
                               : visible_keys(call.problem, item.entry.queries, item.entry.keys, query, count);
    if (query >= item.entry.queries) visible_.to_some = {};
  }

  __device__ __forceinline__ bool sees(int key) const {
    return key < visible_.to_some.end && key + Config::kKeys > visible_.to_some.begin;
  }

  __device__ __forceinline__ void multiply_keys(Scores& scores) const {
    is_exact() ? multiply_keys<true>(scores) : multiply_keys<false>(scores);
  }

  __device__ __forceinline__ void add_values(Scores& scores, int key) {
    if constexpr (Config::kIsHstu) {
      weigh_by_silu(scores[0], key);
    } else {
      weigh(scores, key);
    }
    is_exact() ? multiply_values<true>(scores) : multiply_values<false>(scores);
  }

  __device__ __forceinline__ void store(int column = 0) {
    if (Config::kShaped && call_.problem.cache.is_float8) scale_by(call_.problem.cache.v_scales[kv_head()], sums_);
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const int64_t first_query = item_.entry.first_query;
      if constexpr (Config::kIsFloat) {
        store_floats(sums_[strip], softmax_[strip], call_, rows(strip), first_query, column + Config::first_column());
      } else if (call_.output_aligned) {
        store_aligned(sums_[strip], softmax_[strip], call_.problem, rows(strip), first_query, column);
      } else {
        store_elements(sums_[strip], softmax_[strip], call_.problem, rows(strip), first_query, column);
      }
    }
  }

 protected:
  using Operand = uint32_t[Config::kPlanes][4];

  __device__ __forceinline__ static int first_chunk() { return Config::first_column() / 8; }
  __device__ __forceinline__ bool is_exact() const { return !Config::kIsFloat || !call_.problem.allow_tf32; }

  template <bool kExact>
  __device__ __forceinline__ void multiply_keys(Scores& scores) const {
    const int lane = lane_index();
    const uint32_t queries = QueryTile::offset(first_row_ + lane % 16, first_chunk() + lane / 16);
    const uint32_t keys = KeyTile::offset(lane % 8 + lane / 16 * 8, first_chunk() + lane / 8 % 2);
#pragma unroll
    for (int step = 0; step < Config::kWarpWidth / 16; ++step) {
      Operand a[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        load<QueryTile, false, kExact>(a[strip], QueryTile::advance(queries, 16 * strip, step));
      }
#pragma unroll
      for (int pair = 0; pair < Config::kKeys / 16; ++pair) {
        Operand b;
        load<KeyTile, false, kExact>(b, Config::kKeyOffset + KeyTile::advance(keys, 16 * pair, step));
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) multiply<kExact>(&scores[strip][8 * pair], a[strip], b);
      }
    }
  }

  template <bool kExact>
  __device__ __forceinline__ void multiply_values(Scores& scores) {
    const uint32_t values = KeyTile::offset(lane_index() % 16, first_chunk() + lane_index() / 16);
#pragma unroll
    for (int step = 0; step < Config::kKeys / 16; ++step) {
      Operand a[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) pack(a[strip], &scores[strip][8 * step]);
#pragma unroll
      for (int pair = 0; pair < Config::kWarpWidth / 16; ++pair) {
        Operand b;
        load<KeyTile, true, kExact>(b, Config::kValueOffset + KeyTile::advance(values, 16 * step, pair));
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) multiply<kExact>(&sums_[strip][8 * pair], a[strip], b);
      }
    }
  }

  __device__ __forceinline__ LaneRows rows(int strip) const {
    return lane_rows(item_, call_.tiling.pack_shift, first_row_ + 16 * strip);
  }

  __device__ __forceinline__ int kv_head() const { return item_.head / call_.problem.group_size(); }

  template <int kCount>
  __device__ __forceinline__ static void scale_by(float scale, float (&values)[kStrips][kCount]) {
#pragma unroll
    for (int i = 0; i < kStrips * kCount; ++i) values[i / kCount][i % kCount] *= scale;
  }

  __device__ __forceinline__ bool needs_mask(int key) const {
    return key < visible_.to_all.begin || key + Config::kKeys > visible_.to_all.end;
  }

  __device__ __forceinline__ void weigh_by_silu(float (&scores)[Config::kKeys / 2], int key) const {
    static_assert(kStrips == 1);
    add_hstu_biases<T>(scores, call_, rows(0), key, item_.entry);
    halve_scores(scores, call_.problem);
    if (needs_mask(key)) hide_pairs(scores, HstuTiles::of(call_.problem, item_.entry), rows(0), key);
    apply_silu<T>(scores);
  }

  __device__ __forceinline__ void weigh(Scores& scores, int key) {
    if constexpr (Config::kShaped) {
      if (const CacheFormat& cache = call_.problem.cache; cache.is_float8)
        scale_by(Config::kTakesAny ? cache.dot_scale(rows(0).head, kv_head()) : cache.k_scales[kv_head()], scores);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) shape_scores<T>(scores[strip], call_, rows(strip), key);
      if (call_.problem.disentangled) {
#pragma unroll
        for (int strip = 0; strip < kStrips; ++strip) {
          add_disentangled_terms<T>(scores[strip], call_.problem, item_.entry, rows(strip), key);
        }
      }
    }
    if (needs_mask(key)) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) mask_scores(scores[strip], call_.problem, rows(strip), key);
    }
    exponentiate(scores);
    if constexpr (Config::kShaped) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) drop_weights(scores[strip], call_.problem, rows(strip), key);
    }
  }

  // Most blocks raise no running maximum. All that branches comes first, so the exponentials overlap the product with
  // V.
  __device__ __forceinline__ void exponentiate(Scores& scores) {
    // In float32 a running maximum may not lag, so it rises too often for the test to pay.
    if constexpr (Config::kIsFloat) return softmax_[0].update(scores[0], call_).apply(sums_[0]);
    auto usual = softmax_[0].exponent_of(call_);
    decltype(usual) exponents[kStrips];
    bool holds = true;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      exponents[strip] = usual;
      holds &= softmax_[strip].row_max_holds(scores[strip], usual);
    }
    if (!__all_sync(kAllLanes, holds)) {
      Rescale rescales[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip)
        rescales[strip] = softmax_[strip].update_row_max(scores[strip], usual);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        rescales[strip].apply(sums_[strip]);
        exponents[strip] = softmax_[strip].unfuse_if_huge(scores[strip], usual);
      }
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) softmax_[strip].weigh(scores[strip], exponents[strip]);
  }

  template <class Tile, bool kTransposed, bool kExact>
  __device__ __forceinline__ void load(Operand& operand, uint32_t offset) const {
#pragma unroll
    for (int plane = 0; plane < (kExact ? Config::kPlanes : Config::kPlanes - 1); ++plane) {
      const uint32_t address = shared_ + offset + plane * Tile::kBytes;
      kTransposed ? load_matrices_transposed(operand[plane], address) : load_matrices(operand[plane], address);
    }
  }

  __device__ __forceinline__ static void pack(Operand& operand, float* weights) {
#pragma unroll
    for (int i = 0; i < 4 * Config::kPlanes; ++i) {
      float* pair = weights + i % 4 * 2;
      if constexpr (Config::kIsFloat) {
        operand[i / 4][i % 4] = peel_plane(pair[0], pair[1]);
      } else {
        operand[0][i] = pack_pair<T>(pair[0], pair[1]);
      }
    }
  }

  // Two accumulator tiles side by side.
  template <bool kExact>
  __device__ __forceinline__ static void multiply(float* sums, const Operand& a, const Operand& b) {
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      if constexpr (Config::kIsFloat) {
        mma_planes(sums + 4 * tile, a, b, 2 * tile, kExact);
      } else {
        mma<T>(sums + 4 * tile, a[0], b[0][2 * tile], b[0][2 * tile + 1]);
      }
    }
  }

  const AttentionCall& call_;
  const WorkItem& item_;
  uint32_t shared_;
  int first_row_;
  VisibleKeys visible_;
  std::conditional_t<Config::kIsHstu, HstuRows<T>, OnlineSoftmax<T, Config::kShaped>> softmax_[kStrips];
  float sums_[kStrips][Config::kWarpWidth / 2] = {};
};

template <class Config>
__device__ __forceinline__ KeyRange item_keys(const AttentionCall& call, const WorkItem& item) {
  const VisibleKeys visible =
      visible_keys(call.problem, item.entry.queries, item.entry.keys, item.query, call.tiling.q_tile_queries);
  return in_mask_tiles<Config::kShaped>(call.problem, visible.to_some);
}

// Calls meanwhile() once the loads are under way.
template <class Config, class Meanwhile>
__device__ __forceinline__ void load_queries(char* tile, const AttentionCall& call, const WorkItem& item, int column,
                                             Meanwhile&& meanwhile) {
  using Tile = typename Config::QueryTile;
  const bool is_float8 = Config::kTakesAny && call.problem.cache.has_float8_queries;
  const auto source = query_source<typename Config::Element>(call, item, column);
  if constexpr (Config::kIsFloat) {
    if (call.inputs_aligned && !is_float8) return stage_queries<Config>(tile, source, meanwhile);
  }
  is_float8 ? widen_queries<Config>(tile, call, item, column)
            : load_tile<Config, Tile>(tile, source, call.inputs_aligned);
  meanwhile();
}

// Fills the block's tiles for an item, from `column` on. Each load of keys or values ends with finish().
template <class Config>
class ItemLoader {
  using T = typename Config::Element;

 public:
  __device__ __forceinline__ ItemLoader(const AttentionCall& call, const WorkItem& item, char* shared)
      : call_(call),
        item_(item),
        shared_(shared),
        kv_head_(item.head / call.problem.group_size()),
        is_staged_(Config::kIsFloat && call.inputs_aligned && !call.problem.cache) {}

  __device__ __forceinline__ void queries_and_keys(int key, int column = 0) {
    load_queries<Config>(shared_, call_, item_, column, [&] { keys(key, column); });
  }
  __device__ __forceinline__ void keys(int key, int column = 0) {
    load(call_.problem.k, call_.problem.head_dim, Config::kKeyOffset, key, column);
  }
  __device__ __forceinline__ void values(int key, int column = 0) {
    load(call_.problem.v, call_.problem.value_dim, Config::kValueOffset, key, column);
  }

  __device__ __forceinline__ void finish(int offset) const {
    if (is_staged_) staged_.store(shared_ + offset);
    commit_copies();
    wait_copies<0>();
    __syncthreads();
  }

 private:
  __device__ __forceinline__ void load(const HeadRows& tensor, int dim, int offset, int key, int column) {
    const WorkEntry& entry = item_.entry;
    if constexpr (Config::kShaped) {
      if (const CacheFormat& cache = call_.problem.cache) {
        const int64_t start = tensor.offset(0, entry.first_key, kv_head_) + column;
        const CacheSource source{cache.pages, tensor, start, entry.sequence, key, entry.keys, dim - column};
        return load_cache_tile<Config>(shared_ + offset, source, cache.is_float8, call_.inputs_aligned);
      }
    }
    const TileSource<T> source = key_source<T>(tensor, entry, kv_head_, key, dim, column);
    if constexpr (Config::kIsFloat) {
      if (is_staged_) return staged_.fetch(source);
    }
    load_tile<Config, typename Config::KeyTile>(shared_ + offset, source, call_.inputs_aligned);
  }

  const AttentionCall& call_;
  const WorkItem& item_;
  char* shared_;
  int kv_head_;
  bool is_staged_;
  StagedFloats<Config, typename Config::KeyTile> staged_{};
};

template <class Config>
__device__ __forceinline__ void attend_portable(const AttentionCall& call, const WorkItem& item, char* shared) {
  ItemLoader<Config> load(call, item, shared);
  const KeyRuns runs =
      Config::kIsHstu
          ? HstuTiles::of(call.problem, item.entry).runs(item.query, call.tiling.q_tile_queries, Config::kKeys)
          : KeyRuns{item_keys<Config>(call, item), 0, 0};
  const KeyRange keys = runs.keys;
  if (keys.begin < keys.end) load.queries_and_keys(keys.begin);
  PortableWarp<Config> warp(call, item, shared_address(shared));
  const typename Config::Exchange exchange = Config::exchange(shared);
  for (int block = keys.begin; block < keys.end; block += Config::kKeys) {
    const int key = runs.with_gap(block), next = block + Config::kKeys;
    typename PortableWarp<Config>::Scores scores = {};
    load.finish(Config::kKeyOffset);
    load.values(key);
    if (warp.sees(key)) warp.multiply_keys(scores);
    if constexpr (Config::kTiles.parts > 1) exchange.offer(scores[0]);
    load.finish(Config::kValueOffset);
    if constexpr (Config::kTiles.parts > 1) exchange.total(scores[0]);
    if (next < keys.end) load.keys(runs.with_gap(next));
    if (warp.sees(key)) warp.add_values(scores, key);
  }
  warp.store();
}

// The output's slice from `first_column` on.
template <class Config>
__device__ __forceinline__ void attend_slice(const AttentionCall& call, const WorkItem& item, char* shared,
                                             int first_column) {
  ItemLoader<Config> load(call, item, shared);
  const KeyRange keys = item_keys<Config>(call, item);
  PortableWarp<Config> warp(call, item, shared_address(shared));
  const typename Config::Exchange exchange = Config::exchange(shared);
  for (int key = keys.begin; key < keys.end; key += Config::kKeys) {
    typename PortableWarp<Config>::Scores scores = {};
#pragma unroll 1
    for (int column = 0; column < call.problem.head_dim; column += Config::kWidth) {
      if (column > 0) __syncthreads();
      key == keys.begin || call.problem.head_dim > Config::kWidth ? load.queries_and_keys(key, column) : load.keys(key);
      load.finish(Config::kKeyOffset);
      if (column + Config::kWidth >= call.problem.head_dim) load.values(key, first_column);
      if (warp.sees(key)) warp.multiply_keys(scores);
    }
    if constexpr (Config::kTiles.parts > 1) exchange.offer(scores[0]);
    load.finish(Config::kValueOffset);
    if constexpr (Config::kTiles.parts > 1) exchange.total(scores[0]);
    if (warp.sees(key)) warp.add_values(scores, key);
  }
  warp.store(first_column);
}

// A block's whole life: it calls attend(item) until the work list is empty.
template <class Config, class Attend>
__device__ __forceinline__ void for_each_item(const AttentionCall& call, char* shared, Attend&& attend) {
  WorkItem& item = *reinterpret_cast<WorkItem*>(shared + Config::kItemOffset);
  let_next_grid_start();
  for (uint32_t cursor = 0;;) {
    if (warp_index() == 0) {
      WorkReader reader(call, cursor);
      reader.start();
      reader.read([&](const WorkItem& next) { item = next; });
      cursor = reader.cursor();
    }
    __syncthreads();
    if (uniform(item.q_tiles) == 0) break;
    attend(item);
    __syncthreads();
  }
  if (blockIdx.x == 0) wait_for_prior_grid();  // The stream must not go on while the kernel before still runs.
}

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kLeastBlocks)
    attention_portable(const __grid_constant__ AttentionCall call) {
  extern __shared__ __align__(1024) char shared[];
  for_each_item<Config>(call, shared, [&](const WorkItem& item) {
    if constexpr (Config::kTakesAny) {
#pragma unroll 1
      for (int column = 0; column < call.problem.value_dim; column += Config::kWidth)
        attend_slice<Config>(call, item, shared, column);
    } else {
      attend_portable<Config>(call, item, shared);
    }
  });
}

template <DType kType>
void launch_portable(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  constexpr bool kIsFloat = kType == DType::kFloat32;
  with_tile_kind(portable_width(call.problem), portable_is_shaped(call), [&](auto width, auto shaped) {
    if constexpr (!kIsFloat || (shaped() && width() != 96)) {
      const auto run = [&]<class Config>(Config) {
        static_assert(Config::kSharedBytes <= 99 * 1024);
        launch_persistent<attention_portable<Config>>(launch, most_items, Config::kThreads, Config::kSharedBytes, call);
      };
      using Softmax = PortableConfig<ElementOf<kType>, width(), shaped()>;
      using enum PortableKind;
      if constexpr (shaped()) {
        if (call.problem.hstu) return run(PortableConfig<ElementOf<kType>, width(), false, Softmax::kTiles, kHstu>{});
      }
      if constexpr (shaped() && width() >= kLeastAnyWidth) {
        if (takes_any_kernel(call.problem))
          return run(PortableConfig<ElementOf<kType>, width(), true, Softmax::kTiles, kAny>{});
      }
      run(Softmax{});
    }
  });
}

}  // namespace serrate::cuda
