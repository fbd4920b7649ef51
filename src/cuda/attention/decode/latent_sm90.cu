// The split kernel for latent attention: sm_90a, and values that are the keys' first columns.
//
// Work    A block takes the KV chunks of one team, for 64 rows: the queries of one pack of heads.
// Roles   Warpgroup 0      warp 0 finds the KV chunks, and warp 2 loads their queries and keys through one ring
//         Warpgroup 1      holds the queries in registers, and turns each block of keys into weights
//         Warpgroups 2, 3  each sum half of the values' columns
// Order   A block's weights are handed over when most of the next block's scores are issued, so that the product
//         with the values runs under their softmax.
#include "cuda/attention/common/epilogue.cuh"
#include "cuda/attention/common/mask.cuh"
#include "cuda/attention/common/softmax.cuh"
#include "cuda/attention/decode/line.cuh"
#include "cuda/attention/forward/kernels.hpp"
#include "cuda/attention/forward/pipeline_sm90.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

using KeyTile = SharedTile<kLatentKeys, 2 * kMaxHeadDim>;
using WeightTile = SharedTile<kLatentRows, 2 * kLatentKeys>;

constexpr int kThreads = 4 * kWarpgroupThreads;
constexpr int kStages = 5;
constexpr int kItemSlots = 4;
constexpr int kQueryTiles = kLatentRows / kLatentKeys;  // The stages that an item's queries take.
constexpr int kSteps = kMaxHeadDim / 16;
constexpr int kHeldSteps = 28;  // Of the queries, in registers. The rest stay in shared memory.
constexpr int kHandoverStep = 22;
using QueryTail = SharedTile<kLatentRows, 32 * (kSteps - kHeldSteps)>;
constexpr int kColumns = kLatentValueWidth / 2;
constexpr int kProductColumns = 128;  // One product must fit in the registers that a thread has at the launch.

template <class T>
struct LatentPipeline {
  alignas(1024) char k[kStages][KeyTile::kBytes];
  char query_tail[QueryTail::kBytes];
  char weights[2][WeightTile::kBytes];  // For two blocks in turn.
  // Of each lane, for the two that have the same rows.
  Rescale rescales[kWarpgroupThreads];
  OnlineSoftmax<T, false> softmaxes[kWarpgroupThreads];  // With an item's last block.
  PostedItem items[kItemSlots];
  Ring<kItemSlots> item_ring;
  Ring<kStages> k_ring;
};

enum NamedBarrier { kQueriesStored = 1, kWeightsStored, kRescalesRead };
constexpr int kConsumerThreads = 3 * kWarpgroupThreads;

__device__ __forceinline__ int block_team(const AttentionCall& call) {
  return static_cast<int>(call.tiling.packs.divide(blockIdx.x));
}

__device__ __forceinline__ LaneRows rows_of(const AttentionCall& call, const PostedItem& posted, int strip) {
  LaneRows rows = lane_rows(posted.item, call.split.pack_shift, 16 * strip);
  rows.head_step = 8;
  return rows;
}

// This warp runs ahead, so it also starts each item's queries and first pages on their way to L2.
template <class T>
__device__ __forceinline__ void post_kv_chunks(const AttentionCall& call, LatentPipeline<T>& pipeline) {
  const AttentionProblem& problem = call.problem;
  const int team = block_team(call);
  const int head = (static_cast<int>(blockIdx.x) - team * call.split.packs) << call.split.pack_shift;
  RingCursor<kItemSlots> at;
  const auto post = [&](const WorkItem& item, const KvChunk& kv_chunk) {
    pipeline.item_ring.wait_empty(at);
    if (lane_index() == 0) {
      PostedItem& posted = pipeline.items[at.stage];
      posted.item = item;
      posted.kv_head = static_cast<int32_t>(call.tiling.group_size.divide(head));
      posted.first_key = kv_chunk.keys.begin;
      posted.blocks = greater(ceil_div(kv_chunk.keys.end - kv_chunk.keys.begin, kLatentKeys), 1);
      posted.ends = {kv_chunk.has_start, kv_chunk.has_end};
      pipeline.item_ring.full[at.stage].arrive();
    }
    __syncwarp();
    at.advance();
  };
  for_each_kv_chunk(
      call, team, head == 0 && lane_index() == 0, [&](int index, const Sequence& sequence, const KvChunk& kv_chunk) {
        // Every item has a block. That of an empty KV chunk must see no key.
        const int keys = kv_chunk.keys.begin < kv_chunk.keys.end ? sequence.keys : 0;
        post({{sequence.first_query, sequence.first_key, index, sequence.queries, keys, 0}, head, 0, 1}, kv_chunk);
        if (const PageTable& pages = problem.cache.pages; pages && keys > 0 && lane_index() == 0)
          prefetch_to_l2(PageLookup::address(pages, index, kv_chunk.keys.begin / pages.page_size));
        for (int row = lane_index(); row < sequence.queries << call.split.pack_shift; row += kWarpSize) {
          const int64_t offset = problem.q.offset(index, sequence.first_query + (row >> call.split.pack_shift),
                                                  head + (row & (call.split.pack_heads - 1)));
          prefetch_bytes_to_l2(static_cast<const T*>(problem.q.data) + offset, problem.head_dim * sizeof(T));
        }
        __syncwarp();
      });
  post({}, {});
}

template <class T>
__device__ __forceinline__ void load_tiles(const AttentionCall& call, const HopperMaps& maps,
                                           LatentPipeline<T>& pipeline) {
  TileRing<kStages> to{pipeline.k_ring, shared_address(pipeline.k)};
  follow_items(pipeline, [&](const PostedItem& posted) {
    const WorkEntry& entry = posted.item.entry;
#pragma unroll 1
    for (int row = 0; row < kLatentRows; row += kLatentKeys, to.at.advance()) {
      to.ring.wait_empty(to.at);
      if (!elect_one()) continue;
      load_ragged_tile<KeyTile>(to.tiles + to.at.stage * KeyTile::kBytes, maps.q.map, to.ring.full[to.at.stage],
                                rows_in(maps.q.batch_rows, entry.sequence, entry.first_query, entry.queries),
                                row >> call.split.pack_shift, posted.item.head + (row & (call.split.pack_heads - 1)));
    }
    if (const PageTable& pages = call.problem.cache.pages)
      return load_paged_blocks<KeyTile>(pages, posted, maps.k, to, [](int) {});
    load_blocks<KeyTile>(
        posted, maps.k, to, [&](int done) { return posted.first_key + done; }, [](int) {});
  });
}

template <class T>
__device__ __forceinline__ void make_weights(const AttentionCall& call, LatentPipeline<T>& pipeline, int strip) {
  const int thread = strip * kWarpSize + lane_index();
  const ScaledExponent exponent{call.log2_unit};
  RingCursor<kStages> key_at;
  for (RingCursor<kItemSlots> at;; at.advance()) {
    pipeline.item_ring.wait_full(at);
    const PostedItem& posted = pipeline.items[at.stage];
    if (uniform(posted.item.q_tiles) == 0)
      return named_sync(kRescalesRead, kConsumerThreads);  // The last release must not stay pending.
    uint32_t start = 0;
#pragma unroll
    for (int tile = 0; tile < kQueryTiles; ++tile, key_at.advance()) {
      pipeline.k_ring.wait_full(key_at);
      if (tile == 16 * strip / kLatentKeys) start = key_at.stage * KeyTile::kBytes;
    }
    start += KeyTile::offset(16 * strip % kLatentKeys + lane_index() % 16, lane_index() / 16);
    const auto load_step = [&](uint32_t* words, int step) {
      load_matrices(words, shared_address(pipeline.k) + KeyTile::advance(start, 0, step));
    };
    const uint32_t tail_start = QueryTail::offset(16 * strip + lane_index() % 16, lane_index() / 16);
#pragma unroll
    for (int step = kHeldSteps; step < kSteps; ++step) {
      uint32_t words[4];
      load_step(words, step);
      store_matrices(shared_address(pipeline.query_tail) + QueryTail::advance(tail_start, 0, step - kHeldSteps),
                     words[0], words[1], words[2], words[3]);
    }
    fence_async_proxy();
    uint32_t query[4 * kHeldSteps];
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) load_step(&query[4 * step], step);
    named_sync(kQueriesStored, kWarpgroupThreads);
    const WorkEntry& entry = posted.item.entry;
    const int first = uniform(posted.first_key), end = uniform(first + posted.blocks * kLatentKeys);
    const int unmasked_end =
        uniform(visible_keys(call.problem, entry.queries, entry.keys, 0, entry.queries).to_all.end);
    OnlineSoftmax<T, false> softmax;
    for (int key = first; key < end; key += kLatentKeys, key_at.advance()) {
      const TileOperand<KeyTile, Sum::kAlongRows> keys(shared_address(pipeline.k) + key_at.stage * KeyTile::kBytes);
      // Adding 0 in a way that hides it keeps descriptors that never change from being kept, and spilled.
      const TileOperand<QueryTail, Sum::kAlongRows> tail(shared_address(pipeline.query_tail) +
                                                         key_at.stage / kStages * 16);
      float scores[kLatentKeys / 2];
      pipeline.k_ring.wait_full(key_at);
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kHeldSteps; ++step) {
        if (step == kHandoverStep) named_arrive_if(key != first, kWeightsStored, kConsumerThreads);
        wgmma<T, 0>(scores, &query[4 * step], keys.step(step), step > 0);
      }
#pragma unroll
      for (int step = kHeldSteps; step < kSteps; ++step)
        wgmma<T, 0, 0>(scores, tail.step(step - kHeldSteps), keys.step(step), true);
      wgmma_commit();
      wgmma_wait<0>();
      pin(scores);
      const bool is_masked = key + kLatentKeys > unmasked_end;
      Rescale rescale{{1, 1}};
      ScaledExponent own = exponent;
      if (is_masked || !__all_sync(kAllLanes, softmax.row_max_holds(scores, exponent))) {
        if (is_masked) mask_scores(scores, call.problem, rows_of(call, posted, strip), key);
        rescale = softmax.update_row_max(scores, exponent);
        own = softmax.unfuse_if_huge(scores, exponent);
      }
      softmax.weigh(scores, own);
      uint32_t weights[kLatentKeys / 4];
      pack_weights<T>(weights, scores);
      named_sync(kRescalesRead, kConsumerThreads);
      const uint32_t place = WeightTile::offset(16 * strip + lane_index() % 16, lane_index() / 16);
#pragma unroll
      for (int step = 0; step < kLatentKeys / 16; ++step) {
        const uint32_t* own = &weights[4 * step];
        store_matrices(
            shared_address(pipeline.weights[(key - first) / kLatentKeys % 2]) + WeightTile::advance(place, 0, step),
            own[0], own[1], own[2], own[3]);
      }
      pipeline.rescales[thread] = rescale;
      fence_async_proxy();
    }
    pipeline.softmaxes[thread] = softmax;
    named_arrive(kWeightsStored, kConsumerThreads);
    __syncwarp();
    pipeline.item_ring.release(at);
  }
}

// Leaves a lane's rows, from `first_column` on, to the kernel that combines the KV chunks.
template <int kCount, class Softmax>
__device__ __forceinline__ void store_kv_chunk(const float (&sums)[kCount], const Softmax& softmax,
                                               const AttentionCall& call, const LaneRows& rows, bool has_start,
                                               int first_column) {
  const AttentionProblem& problem = call.problem;
  const int column = first_column + lane_column();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const PartialSoftmax partial{softmax.row_max(row), softmax.total(row)};
    if (rows.query[row] >= rows.queries) continue;
    const int64_t place =
        call.split.kv_chunk_row(problem.heads, block_team(call), has_start, rows.query[row], rows.head_of(row));
    if (column == 0) call.split.partials[place] = partial;
    float* const first = call.split.sums + place * problem.value_dim + column;
#pragma unroll
    for (int i = 2 * row; i < kCount; i += 4) {
      if (column_of(i) < problem.value_dim - column)
        __stcg(reinterpret_cast<float2*>(first + column_of(i)), {sums[i], sums[i + 1]});
    }
  }
}

template <class T>
__device__ __forceinline__ void sum_values(const AttentionCall& call, LatentPipeline<T>& pipeline, int strip,
                                           int first_column) {
  const int thread = strip * kWarpSize + lane_index();
  RingCursor<kStages> key_at;
  named_arrive(kRescalesRead, kConsumerThreads);
  for (RingCursor<kItemSlots> at;; at.advance()) {
    pipeline.item_ring.wait_full(at);
    const PostedItem& posted = pipeline.items[at.stage];
    if (uniform(posted.item.q_tiles) == 0) return;
    const int blocks = uniform(posted.blocks);
    float sums[kColumns / 2] = {};
    for (int block = 0; block < blocks; ++block, key_at.advance()) {
      named_sync(kWeightsStored, kConsumerThreads);
      if (block == 0) {  // The queries have been read.
#pragma unroll
        for (int tile = 0; tile < kQueryTiles; ++tile, key_at.advance()) pipeline.k_ring.release(key_at);
      }
      const TileOperand<WeightTile, Sum::kAlongRows> weights(shared_address(pipeline.weights[block % 2]));
      const Rescale rescale = pipeline.rescales[thread];
      rescale.apply(sums);
      const TileOperand<KeyTile, Sum::kDownRows> values(shared_address(pipeline.k) + key_at.stage * KeyTile::kBytes +
                                                        first_column * kLatentKeys * sizeof(T));
      pipeline.k_ring.wait_full(key_at);
      pin(sums);
      if (block + 1 < blocks) named_arrive(kRescalesRead, kConsumerThreads);
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < kLatentKeys / 16; ++step) {
#pragma unroll
        for (int column = 0; column < kColumns; column += kProductColumns) {
          wgmma<T, 0, 1>(reinterpret_cast<float(&)[kProductColumns / 2]>(sums[column / 2]), weights.step(step),
                         values.step(step) + (column * kLatentKeys * sizeof(T) >> 4), true);
        }
      }
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums);
      pipeline.k_ring.release(key_at);
    }
    const OnlineSoftmax<T, false> softmax = pipeline.softmaxes[thread];
    named_arrive(kRescalesRead, kConsumerThreads);
    const LaneRows rows = rows_of(call, posted, strip);
    if (uniform(int{posted.ends.has_start && posted.ends.has_end})) {
      store_aligned(sums, softmax, call.problem, rows, posted.item.entry.first_query, first_column);
    } else {
      store_kv_chunk(sums, softmax, call, rows, posted.ends.has_start, first_column);
    }
    __syncwarp();
    pipeline.item_ring.release(at);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    attention_latent(const __grid_constant__ AttentionCall call, const __grid_constant__ HopperMaps maps) {
  extern __shared__ __align__(1024) char shared[];
  auto& pipeline = *reinterpret_cast<LatentPipeline<T>*>(shared);
  const int warp = warp_index();
  if (warp == 0 && elect_one()) {
    prefetch_map(maps.q.map);
    prefetch_map(maps.k.map);
    pipeline.item_ring.initialize(kConsumerThreads / kWarpSize + 1);
  }
  if (warp == 1 && elect_one()) pipeline.k_ring.initialize(8);
  let_next_grid_start();
  publish_barriers();
  if (warp < 4) {
    shrink_registers<24>();
    if (warp == 0) post_kv_chunks(call, pipeline);
    if (warp == 2) load_tiles(call, maps, pipeline);
    if (warp == 1 && blockIdx.x == 0)
      wait_for_prior_grid();  // The stream must not go on while the kernel before still runs.
  } else if (warp < 8) {
    grow_registers<168>();
    make_weights(call, pipeline, warp % 4);
  } else {
    grow_registers<160>();
    sum_values(call, pipeline, warp % 4, (warp / 4 - 2) * kColumns);
  }
}

template <class T>
void launch_latent_type(const Launch& launch, AttentionCall call) {
  constexpr int kBytes = sizeof(LatentPipeline<T>);
  static_assert(kBytes <= 227 * 1024);
  const AttentionProblem& problem = call.problem;
  call.tiling.pack_heads(problem, call.split.pack_shift);
  const int heads = lesser(call.split.pack_heads, kLatentKeys);
  constexpr int kBoxColumns = KeyTile::kSwizzleBytes / 2;
  const HopperMaps maps{map_rows(problem.q, problem.heads, problem.head_dim, {kBoxColumns, heads, kLatentKeys / heads}),
                        map_rows(problem.k, problem.kv_heads, problem.head_dim,
                                 {kBoxColumns, 1, problem.cache.pages ? kPageBoxKeys : kLatentKeys})};
  resident_blocks<attention_latent<T>>(launch.context, kThreads, kBytes);
  launch_kernel<attention_latent<T>>(launch, {dim3(call.split.teams * call.split.packs), kThreads, kBytes}, call, maps);
}

}  // namespace

void launch_latent(const Launch& launch, const AttentionCall& call) {
  if (call.problem.dtype == DType::kFloat16) return launch_latent_type<Half>(launch, call);
  launch_latent_type<BFloat16>(launch, call);
}

}  // namespace serrate::cuda
