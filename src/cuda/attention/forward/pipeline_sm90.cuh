// The shared memory of the Hopper attention kernel, and the producer warps that fill it.
#pragma once

#include "cuda/attention/common/hstu_tiles.hpp"
#include "cuda/attention/common/page_lookup.cuh"
#include "cuda/attention/common/ragged_maps.hpp"
#include "cuda/attention/forward/static_scheduler.cuh"
#include "cuda/attention/forward/tiles.hpp"
#include "cuda/attention/forward/work_reader.cuh"
#include "cuda/ptx/tma_sm90.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {

struct HopperMaps {
  RaggedMap q, k, v;
};

struct PostedItem {
  WorkItem item;
  int32_t kv_head;
  int32_t first_key;
  int32_t blocks;  // At least 1; all of it may be masked.
  union {
    int32_t start_block;  // Under ALiBi: the block that comes first.
    struct {
      bool has_start, has_end;
    } ends;  // Of a KV chunk.
  };
  int32_t gap_begin, gap, contexts, first_target;  // Under HSTU.

  __device__ __forceinline__ KeyRuns runs() const { return {{}, gap_begin, gap}; }
  __device__ __forceinline__ HstuTiles hstu_tiles(const AttentionProblem& problem) const {
    return {problem.hstu.mask(item.entry.keys, contexts, first_target), item.entry.keys - item.entry.queries};
  }

  // Under ALiBi, blocks run down from the diagonal, so that the highest scores come first, and then down from the end.
  // This gives the first key of the one that is `keys_done` into the item.
  template <int kKeys>
  __device__ __forceinline__ int descending_key(int keys_done) const {
    const int key = start_block * kKeys - keys_done;
    return first_key + (key < 0 ? key + blocks * kKeys : key);
  }
};

// A ring's tiles, and the place of the warp that fills them.
template <int kStages>
struct TileRing {
  Ring<kStages>& ring;
  uint32_t tiles;
  RingCursor<kStages> at{};
};

template <class Config>
struct Pipeline {
  alignas(1024) char q[Config::kQuerySlots][Config::QueryTile::kBytes];
  alignas(1024) char k[Config::kStages][Config::KeyTile::kBytes];
  alignas(1024) char v[Config::kStages][Config::ValueTile::kBytes];
  // FP8 as it arrives: of the values, and then of the keys.
  static constexpr int kRawTensors = Config::kConvertsValues + Config::kWidensKeys;
  static constexpr int kRawStages = kRawTensors > 0 ? Config::kTiles.raw_stages : 1;
  struct None {};
  [[no_unique_address]] std::conditional_t<kRawTensors == 0, None,
                                           char[greater(kRawTensors, 1)][kRawStages][Config::RawTile::kBytes]>
      raw;
  char bias[4 * Config::kConsumers]
           [Config::ScoreMod::kStagesBias ? 16 * 2 * Config::kKeys : 1];  // A tile for each consumer warp.
  PostedItem items[Config::kItemSlots];
  union {
    MaskRange mask_ranges[Config::kItemSlots][Config::kConsumers];          // Of each item's Q tiles.
    SequenceCost costs[Config::kMayRunAlone ? kSingleKernelSequences : 1];  // Such a call has no ranges.
  };
  Ring<Config::kItemSlots> item_ring;
  Ring<Config::kQuerySlots> q_ring;  // Slot s holds an item's Q tile s % kQTiles.
  Ring<Config::kStages> k_ring;
  Ring<Config::kStages> v_ring;
  Ring<kRawStages> raw_rings[greater(kRawTensors, 1)];

  // By every warp, since each barrier takes one about 20 ns.
  __device__ __forceinline__ void initialize(int warp, int consumers) {
    const auto share = [&](auto& ring, int consumer_warps, int producer_warps = 1) {
#pragma unroll 1
      for (int stage = warp; stage < std::ssize(ring.full); stage += Config::kThreads / kWarpSize) {
        ring.full[stage].initialize(producer_warps);
        ring.empty[stage].initialize(consumer_warps);
      }
    };
    if (!elect_one()) return;
    share(item_ring, 4 * consumers + (Config::kConvertsValues ? 6 : 2));
    share(q_ring, 4 * Config::kTiles.parts);
    share(k_ring, 4 * consumers, Config::kWidensKeys ? Config::kConvertingWarps : 1);
    share(v_ring, 4 * consumers, Config::kConvertsValues ? Config::kConvertingWarps : 1);
    for (int tensor = 0; tensor < kRawTensors; ++tensor) share(raw_rings[tensor], Config::kConvertingWarps);
  }

  // Where TMA puts each.
  __device__ __forceinline__ auto loaded_keys() {
    if constexpr (Config::kWidensKeys) {
      return TileRing<kRawStages>{raw_rings[1], shared_address(raw[1])};
    } else {
      return TileRing<Config::kStages>{k_ring, shared_address(k)};
    }
  }
  __device__ __forceinline__ auto loaded_values() {
    if constexpr (Config::kConvertsValues) {
      return TileRing<kRawStages>{raw_rings[0], shared_address(raw[0])};
    } else {
      return TileRing<Config::kStages>{v_ring, shared_address(v)};
    }
  }
};

// load_blocks() for a paged cache. Lane b finds the page of box b, a block ahead. A box in no page loads as zeros.
template <class Tile, int kStages, class BeforeBlock>
__device__ __forceinline__ void load_paged_blocks(const PageTable& pages, const PostedItem& posted,
                                                  const RaggedMap& map, TileRing<kStages>& to,
                                                  BeforeBlock&& before_block) {
  constexpr int kBoxes = Tile::kRows / kPageBoxKeys;
  auto& [ring, tiles, at] = to;
  const WorkEntry& entry = posted.item.entry;
  int key = posted.first_key + lesser(lane_index(), kBoxes - 1) * kPageBoxKeys;
  PageLookup lookup;
  lookup.start(pages, entry.sequence, key, entry.keys);
#pragma unroll 1
  for (int left = posted.blocks; left > 0; --left, at.advance()) {
    const CachePlace place = lookup.place(pages);
    const RowRange own = place.entry < 0
                             ? RowRange{}
                             : rows_in(map.batch_rows, place.entry, place.row, lesser(entry.keys - key, kPageBoxKeys));
    key += Tile::kRows;
    lookup.start(pages, entry.sequence, key, entry.keys);
    before_block(left);
    ring.wait_empty(at);
    const int head = uniform(posted.kv_head);
    const uint32_t tile = tiles + at.stage * Tile::kBytes;
    if (elect_one()) ring.full[at.stage].arrive_expecting(Tile::kBytes);
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      const RowRange range{__shfl_sync(kAllLanes, own.first, box), __shfl_sync(kAllLanes, own.rows, box)};
      if (!elect_one()) continue;
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel) {
        load_ragged_box(tile + Tile::offset(box * kPageBoxKeys, panel * Tile::kPanelChunks), map.map,
                        ring.full[at.stage], range, 0, head, panel * Tile::kSwizzleBytes / 2);
      }
    }
  }
}

// Loads an item's blocks of K or V, calling before_block(blocks left) ahead of each. key_at(keys done) is its first
// key.
template <class Tile, int kStages, class KeyAt, class BeforeBlock>
__device__ __forceinline__ void load_blocks(const PostedItem& posted, const RaggedMap& map, TileRing<kStages>& to,
                                            KeyAt&& key_at, BeforeBlock&& before_block) {
  auto& [ring, tiles, at] = to;
  const WorkEntry& entry = posted.item.entry;
  const RowRange range = rows_in(map.batch_rows, entry.sequence, entry.first_key, entry.keys);
  const int head = posted.kv_head;
#pragma unroll 1
  for (int left = posted.blocks, done = 0; left > 0; --left, done += Tile::kRows, at.advance()) {
    const int key = key_at(done);
    before_block(left);
    ring.wait_empty(at);
    if (elect_one())
      load_ragged_tile<Tile>(tiles + at.stage * Tile::kBytes, map.map, ring.full[at.stage], range, key, head);
  }
}

template <class Config, class Tile, bool kPaged, int kStages, class BeforeBlock>
__device__ __forceinline__ void load_item(const AttentionCall& call, const PostedItem& posted, const RaggedMap& map,
                                          TileRing<kStages>& to, BeforeBlock&& before_block) {
  if (kPaged) return load_paged_blocks<Tile>(call.problem.cache.pages, posted, map, to, before_block);
  const auto key_at = [&, first = posted.first_key](int done) {
    if (Config::ScoreMod::kDescends) return posted.descending_key<Config::kKeys>(done);
    return Config::kIsHstu ? posted.runs().with_gap(first + done) : first + done;
  };
  load_blocks<Tile>(posted, map, to, key_at, before_block);
}

template <bool kPaged, class Config>
__device__ __forceinline__ void post_item(const AttentionCall& call, Pipeline<Config>& pipeline, uint32_t slot,
                                          const WorkItem& item) {
  PostedItem& posted = pipeline.items[slot];
  KeyRange keys = visible_keys(call.problem, item.entry.queries, item.entry.keys, item.query,
                               item.q_tiles * call.tiling.q_tile_queries)
                      .to_some;
  if (Config::kIsHstu && !call.has_counts && call.problem.hstu.window == kNoWindow) {
    // Short items wait for this warp, so a causal mask takes a shorter way.
    keys.end = lesser(item.query + item.q_tiles * call.tiling.q_tile_queries - item.entry.queries, 0) + item.entry.keys;
    posted.gap_begin = kNoWindow;
    posted.gap = posted.contexts = 0;
    posted.first_target = item.entry.keys;
  } else if (Config::kIsHstu && item.q_tiles > 0) {
    const HstuTiles tiles = HstuTiles::of(call.problem, item.entry);
    const KeyRuns runs = tiles.runs(item.query, item.q_tiles * call.tiling.q_tile_queries, Config::kKeys);
    keys = runs.keys;
    posted.gap_begin = runs.gap_begin;
    posted.gap = runs.gap;
    posted.contexts = tiles.mask.contexts;
    posted.first_target = tiles.mask.first_target;
  }
  if (Config::ScoreMod::kHasRanges && call.mask_ranges) {
    KeyRange shown{kNoWindow, 0};
#pragma unroll 1
    for (int q_tile = 0; q_tile < item.q_tiles; ++q_tile) {
      const MaskRange range = call.mask_ranges.of(item.entry, item.query + q_tile * call.tiling.q_tile_queries);
      pipeline.mask_ranges[slot][q_tile] = range;
      shown = {lesser(shown.begin, range.shown.begin), greater(shown.end, range.shown.end)};
    }
    keys = shown.begin < shown.end ? overlap(keys, shown) : KeyRange{};
  }
  const bool is_aligned = Config::ScoreMod::kStagesBias || Config::ScoreMod::kDrops || kPaged;
  const int first_key = is_aligned ? keys.begin & -kPageBoxKeys : keys.begin;
  const int blocks = greater((keys.end - first_key + Config::kKeys - 1) / Config::kKeys, 1);
  int start_block = blocks - 1;
  // With a window or a causal mask, consumers pass over blocks at the ends, so the order must not wrap around.
  if (Config::ScoreMod::kDescends && call.problem.window_left == kNoWindow && call.problem.window_right == kNoWindow) {
    const int position = item.query + item.q_tiles * call.tiling.q_tile_queries - 1 +
                         call.problem.diagonal(item.entry.queries, item.entry.keys);
    start_block = lesser(greater(position, 0) / Config::kKeys, start_block);
  }
  posted.item = item;
  posted.kv_head = static_cast<int32_t>(call.tiling.group_size.divide(item.head));
  posted.first_key = first_key;
  posted.blocks = blocks;
  posted.start_block = start_block;
  pipeline.item_ring.full[slot].arrive();
}

// The warp that loads K also takes the items, so that it claims each only when the one before is nearly loaded.
// In a single-kernel call, the consumers post them all at the start.
template <bool kPaged, class Config>
__device__ __forceinline__ void take_items_and_load_keys(const AttentionCall& call, const RaggedMap& map,
                                                         Pipeline<Config>& pipeline, WorkReader& reader) {
  auto keys = pipeline.loaded_keys();
  for (RingCursor<Config::kItemSlots> at;; at.advance()) {
    const PostedItem& posted = pipeline.items[at.stage];
    if (call.is_single_kernel) {
      pipeline.item_ring.wait_full(at);
    } else {
      pipeline.item_ring.wait_empty(at);
      reader.read([&](const WorkItem& item) { post_item<kPaged>(call, pipeline, at.stage, item); });
    }
    if (posted.item.q_tiles == 0) return;
    const int claim_at = call.is_single_kernel ? 0 : lesser(posted.blocks, 2);
    load_item<Config, typename Config::LoadedKeys, kPaged>(call, posted, map, keys, [&](int left) {
      if (left == claim_at) reader.claim();
    });
  }
}

template <class Shared, class Load>
__device__ __forceinline__ void follow_items(Shared& pipeline, Load&& load) {
  for (typename decltype(pipeline.item_ring)::Cursor at;; at.advance()) {
    pipeline.item_ring.wait_full(at);
    const PostedItem& posted = pipeline.items[at.stage];
    if (posted.item.q_tiles == 0) return;
    load(posted);
    __syncwarp();
    pipeline.item_ring.release(at);
  }
}

template <bool kPaged, class Config>
__device__ __forceinline__ void load_values(const AttentionCall& call, const RaggedMap& map,
                                            Pipeline<Config>& pipeline) {
  auto values = pipeline.loaded_values();
  follow_items(pipeline, [&](const PostedItem& posted) {
    load_item<Config, typename Config::LoadedValues, kPaged>(call, posted, map, values, [](int) {});
  });
}

template <class Config>
__device__ __forceinline__ void load_queries(const AttentionCall& call, const RaggedMap& map,
                                             Pipeline<Config>& pipeline) {
  RingCursor<Config::kQuerySlots> at;
  follow_items(pipeline, [&](const PostedItem& posted) {
    const WorkItem& item = posted.item;
    const RowRange range = rows_in(map.batch_rows, item.entry.sequence, item.entry.first_query, item.entry.queries);
#pragma unroll 1
    for (int q_tile = 0; q_tile < Config::Schedule::q_tiles_run(call, item);
         ++q_tile, at.advance(Config::Schedule::has_one_consumer(call) ? 2 : 1)) {
      pipeline.q_ring.wait_empty(at);
      if (!elect_one()) continue;
      load_ragged_tile<typename Config::QueryTile>(
          shared_address(pipeline.q[at.stage]), map.map, pipeline.q_ring.full[at.stage], range,
          item.query + q_tile * call.tiling.q_tile_queries, item.head, Eviction::kFirst);
    }
  });
}

}  // namespace serrate::cuda
