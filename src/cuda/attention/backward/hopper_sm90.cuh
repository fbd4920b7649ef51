// The gradients of long sequences: sm_90a, aligned 16-bit inputs, any option.
//
// Work    One persistent block for each multiprocessor walks the items of work.hpp.
// Roles   Warpgroup 0      warp 0 takes the items and posts their steps; warp 1 loads by TMA; warps 2 and 3 handle the
//                          semaphores that order grad_q's shares, and warp 2 may find delta
//         Warpgroups 1, 2  consumers. Each has half of the columns of grad_q, and for that needs all of dS.
// Scores  They are transposed, a key in each row. For heads up to 128, a consumer has 64 of the 128 keys, and P and dS
//         enter the products for grad_v and grad_k from its registers.
// Wide    Wider heads have 64 keys. A consumer has half of the queries' scores, and half of each gradient's columns.
//         Beyond 256, a launch computes one slice of the columns, and streams the others in for the scores.
// Sync    The consumers meet only at scores_stored, so one's products run under the other's exponentials. Whoever
//         passes that barrier knows that both have done with the other tile of scores.
// Tails   Ragged maps load zeros past a sequence's end.
#pragma once

#include "cuda/attention/backward/consumer_sm90.cuh"
#include "cuda/attention/backward/kernels.hpp"
#include "cuda/attention/backward/shares_sm90.cuh"
#include "cuda/attention/backward/steps_sm90.cuh"
#include "cuda/attention/common/only_shared_sm90.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda::backward {

template <class Config>
__global__ void __launch_bounds__(3 * kWarpgroupThreads, 1)
    attention_backward_hopper(const __grid_constant__ BackwardCall call, const __grid_constant__ HopperMaps maps) {
  auto& pipeline = only_shared<Pipeline<Config>>();
  const int warp = warp_index();
  let_next_grid_start();
  if (warp == 1 && elect_one()) {
#pragma unroll
    for (const Mapped tensor : {kMappedQ, kMappedK, kMappedV, kMappedGradOut}) prefetch_map(maps.maps[tensor]);
    pipeline.initialize();
  }
  publish_barriers();
  wait_for_prior_grid();
  if (warp < 4) {
    shrink_registers<Config::kWidth == 64 ? 40 : 24>();
    if (warp == 0) take_items(call, pipeline);
    if (warp == 1) load_tiles(call, maps, pipeline);
    if constexpr (Config::kStaged) {
      if (warp >= 2) send_shares(call, pipeline, warp - 2);
    } else {
      if (warp == 2) acquire_semaphores(call, pipeline);
      if (warp == 3) report_shares(call, pipeline);
    }
  } else {
    grow_registers<Config::kWidth == 64 ? 232 : 240>();
    HopperConsumer<Config>(call, pipeline, warp - 4).run();
  }
}

template <class Config>
void launch_hopper_config(const Launch& launch, const BackwardCall& call, int64_t most_items) {
  static_assert(sizeof(Pipeline<Config>) <= 227 * 1024);
  const AttentionProblem& problem = call.problem.forward;
  constexpr RaggedBox kQueries{Config::QueryTile::kSwizzleBytes / 2, 1, Config::kQueries};
  constexpr RaggedBox kKeys{Config::KeyTile::kSwizzleBytes / 2, 1, Config::kKeys};
  constexpr RaggedBox kValues{Config::ValueTile::kSwizzleBytes / 2, 1, Config::kKeys};
  HopperMaps maps{};
  maps.set(kMappedQ, map_rows(problem.q, problem.heads, problem.head_dim, kQueries));
  maps.set(kMappedK, map_rows(problem.k, problem.kv_heads, problem.head_dim, kKeys));
  maps.set(kMappedV, map_rows(problem.v, problem.kv_heads, problem.value_dim, kValues));
  maps.set(kMappedGradOut, map_rows(call.problem.grad_out, problem.heads, problem.value_dim, kQueries));
  if (call.delta_keys > 0) maps.set(kMappedOut, map_rows(problem.out, problem.heads, problem.value_dim, kQueries));
  launch_persistent<attention_backward_hopper<Config>>(launch, most_items, 3 * kWarpgroupThreads,
                                                       sizeof(Pipeline<Config>), call, maps);
}

template <DType kType>
void launch_hopper(const Launch& launch, const BackwardCall& call, int64_t most_items) {
  using enum ScoreKind;
  if (is_wide(call.problem.forward)) {
    return call.listing.kind == kPlain
               ? launch_hopper_config<HopperConfig<ElementOf<kType>, kSliceWidth, kPlain, true>>(launch, call,
                                                                                                 most_items)
               : launch_hopper_config<HopperConfig<ElementOf<kType>, kSliceWidth, kGeneral, true>>(launch, call,
                                                                                                   most_items);
  }
  with_width<64, kSliceWidth>(call.problem.forward, [&](auto width) {
    const auto launch_if_chosen = [&]<ScoreKind... kKinds>() {
      ((call.listing.kind == kKinds
            ? launch_hopper_config<HopperConfig<ElementOf<kType>, width(), kKinds>>(launch, call, most_items)
            : void()),
       ...);
    };
    launch_if_chosen
        .template operator()<kPlain, kSoftCap, kAlibi, kRelative, kDropout, kHstu, kHstuBias, kBias, kGeneral>();
  });
}

}  // namespace serrate::cuda::backward
