// Attention over long sequences: sm_90a, aligned 16-bit inputs.
//
// Work    One persistent block for each multiprocessor; an item is a Q tile of 64 rows for each of up to kConsumers.
//         Items come from the first kernel's list, or in a small call from static_scheduler.cuh.
// Roles   Warpgroup 0   three warps load K, V and Q by TMA; the first also takes the items. The fourth zeroes padding.
//         The others    consumers. While one block's maxima are checked, the block before it is multiplied with V.
// Tails   Ragged maps load zeros past a sequence's end. Masking scores is not enough: 0 * NaN in V is NaN.
#pragma once

#include "cuda/attention/forward/consumer_sm90.cuh"
#include "cuda/attention/forward/kernels.hpp"
#include "cuda/attention/forward/padding.cuh"
#include "cuda/attention/forward/pipeline_sm90.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, 1)
    attention_hopper(const __grid_constant__ AttentionCall call, const __grid_constant__ HopperMaps maps) {
  extern __shared__ __align__(1024) char shared[];
  auto& pipeline = *reinterpret_cast<Pipeline<Config>*>(shared);
  const int warp = warp_index();
  if (warp == 2 && elect_one()) {
    prefetch_map(maps.q.map);
    prefetch_map(maps.k.map);
    prefetch_map(maps.v.map);
  }
  pipeline.initialize(warp, has_one_consumer<Config>(call) ? 1 : Config::kConsumers);
  WorkReader reader(call);
  StaticScheduler schedule(call, pipeline.costs, static_cast<int>(threadIdx.x) - kWarpgroupThreads);
  if (call.is_single_kernel) {
    wait_for_prior_grid();
    if (warp >= 4) schedule.read();
  } else if (warp == 0) {
    reader.start();
  }
  let_next_grid_start();
  publish_barriers();
  if (warp < 4) {
    shrink_registers<Config::kProducerRegisters>();
    if (!Config::kAlibi && call.problem.cache.pages) {
      if (warp == 0) take_items_and_load_keys<true>(call, maps.k, pipeline, reader);
      if (warp == 1) load_values<true>(call, maps.v, pipeline);
    } else {
      if (warp == 0) take_items_and_load_keys<false>(call, maps.k, pipeline, reader);
      if (warp == 1) load_values<false>(call, maps.v, pipeline);
    }
    if (warp == 2) load_queries(call, maps.q, pipeline);
    if (warp == 3) {
      if (call.is_single_kernel && call.problem.query_side.offsets) zero_margins(call, blockIdx.x, gridDim.x);
      if (call.problem.query_side.lengths) zero_later_padding(call, blockIdx.x, gridDim.x);
      if (blockIdx.x == 0) wait_for_prior_grid();  // The stream must not go on while the kernel before still runs.
    }
  } else {
    if (call.is_single_kernel) {
      schedule.deal([&](uint32_t round, const WorkItem& item) { post_item<false>(call, pipeline, round, item); });
      __syncwarp();
    }
    grow_registers<Config::kConsumerRegisters>();
    if (has_one_consumer<Config>(call) && warp >= 8) return;
    HopperConsumer<Config> consumer(call, pipeline, warp / 4 - 1);
    if constexpr (Config::kPingPong) {
      consumer.run_in_step();
    } else {
      consumer.run_in_rotation();
    }
  }
}

template <class Config>
void launch_hopper_config(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  static_assert(sizeof(Pipeline<Config>) <= 227 * 1024);
  const AttentionProblem& problem = call.problem;
  constexpr int kColumns = Config::KeyTile::kSwizzleBytes / 2;
  const RaggedBox queries{kColumns, 1 << call.tiling.pack_shift, call.tiling.q_tile_queries};
  const RaggedBox keys{kColumns, 1, problem.cache.pages ? kPageBoxKeys : Config::kKeys};
  const HopperMaps maps{map_rows(problem.q, problem.heads, problem.head_dim, queries),
                        map_rows(problem.k, problem.kv_heads, problem.head_dim, keys),
                        map_rows(problem.v, problem.kv_heads, problem.value_dim, keys)};
  launch_persistent<attention_hopper<Config>>(launch, call.is_single_kernel ? int64_t{call.static_blocks} : most_items,
                                              Config::kThreads, sizeof(Pipeline<Config>), call, maps);
}

template <DType kType>
void launch_hopper(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  with_tile_kind(tile_width(call.problem), call.kind, [&](auto width, auto kind) {
    if constexpr (has_spread_tiles(width(), kind())) {
      if (call.is_spread)
        return launch_hopper_config<HopperConfig<ElementOf<kType>, width(), kind(), true>>(launch, call, most_items);
    }
    launch_hopper_config<HopperConfig<ElementOf<kType>, width(), kind()>>(launch, call, most_items);
  });
}

}  // namespace serrate::cuda
