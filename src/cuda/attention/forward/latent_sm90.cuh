// The Hopper kernel's items when it decodes latent attention: the KV chunks of one team, for one pack of heads.
#pragma once

#include "cuda/attention/common/accumulator.cuh"
#include "cuda/attention/decode/line.cuh"
#include "cuda/attention/forward/pipeline_sm90.cuh"

namespace serrate::cuda {

__device__ __forceinline__ int block_team(const AttentionCall& call) {
  return static_cast<int>(call.tiling.packs.divide(blockIdx.x));
}

// In place of take_items_and_load_keys().
template <class Config>
__device__ __forceinline__ void take_kv_chunks_and_load_keys(const AttentionCall& call, const RaggedMap& map,
                                                             Pipeline<Config>& pipeline) {
  const int team = block_team(call);
  const int head = (static_cast<int>(blockIdx.x) - team * call.split.packs) << call.split.pack_shift;
  RingCursor<Config::kStages> key_at;
  RingCursor<Config::kItemSlots> at;
  const auto post = [&](const WorkItem& item, const KvChunk& kv_chunk) {
    pipeline.item_ring.wait_empty(at);
    if (lane_index() == 0) {
      PostedItem& posted = pipeline.items[at.stage];
      posted.item = item;
      posted.kv_head = static_cast<int32_t>(call.tiling.group_size.divide(head));
      posted.first_key = kv_chunk.keys.begin;
      posted.blocks = greater(ceil_div(kv_chunk.keys.end - kv_chunk.keys.begin, Config::kKeys), 1);
      posted.ends = {kv_chunk.has_start, kv_chunk.has_end};
      pipeline.item_ring.full[at.stage].arrive();
    }
    __syncwarp();
  };
  for_each_kv_chunk(
      call, team, head == 0 && lane_index() == 0, [&](int index, const Sequence& sequence, const KvChunk& kv_chunk) {
        // Every item has a block. That of an empty KV chunk must see no key.
        const int keys = kv_chunk.keys.begin < kv_chunk.keys.end ? sequence.keys : 0;
        post({{sequence.first_query, sequence.first_key, index, sequence.queries, keys, 0}, head, 0, 1}, kv_chunk);
        const auto load = [&](auto is_paged) {
          load_blocks<Config, typename Config::KeyTile, is_paged()>(
              call, pipeline.items[at.stage], map, pipeline.k_ring, key_at, shared_address(pipeline.k), [](int) {});
        };
        call.problem.cache.pages ? load(std::true_type{}) : load(std::false_type{});
        at.advance();
      });
  post({}, {});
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

}  // namespace serrate::cuda
