// Attention over long sequences: sm_90a, aligned 16-bit inputs.
//
// Work    One persistent block for each multiprocessor; an item is a Q tile of 64 rows for each of up to kConsumers.
//         Items come from the first kernel's list, or in a small call from static_scheduler.cuh.
// Roles   Warpgroup 0   three warps load K, V and Q by TMA; the first also takes the items. The fourth zeroes padding.
//         The others    consumers. While one block's maxima are checked, the block before it is multiplied with V.
//         With FP8      one more warpgroup widens or transposes tiles; see float8_sm90.cuh.
// Wide    Two consumers take one Q tile of a head over 256, and half of the values' columns each.
// Tails   Ragged maps load zeros past a sequence's end. Masking scores is not enough: 0 * NaN in V is NaN.
#pragma once

#include "cuda/attention/common/mask.cuh"
#include "cuda/attention/forward/consumer_sm90.cuh"
#include "cuda/attention/forward/hstu_sm90.cuh"
#include "cuda/attention/forward/kernels.hpp"
#include "cuda/attention/forward/padding.cuh"
#include "cuda/attention/forward/pipeline_sm90.cuh"
#include "cuda/attention/forward/schedule_sm90.cuh"
#include "cuda/attention/forward/score_mod_sm90.cuh"
#include "cuda/attention/forward/weighting_sm90.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {

// One instance of the kernel: row kIndex of kHopperKernels, for one type and one kind of score. The widths are
// parameters so that a profiler shows them.
template <class T, size_t kIndex, ScoreKind kKind, int kKeyColumns = kHopperKernels[kIndex].key_width,
          int kValueColumns = kHopperKernels[kIndex].value_width>
struct HopperConfig {
  using Element = T;
  static constexpr int kKeyWidth = kKeyColumns;
  static constexpr int kValueWidth = kValueColumns;
  static constexpr HopperTiles kTiles = kHopperKernels[kIndex].tiles;
  static constexpr int kConsumers = kTiles.consumers;
  static constexpr int kKeys = kTiles.keys;
  static constexpr int kStages = kTiles.stages;
  static constexpr HopperFamily kFamily = kHopperKernels[kIndex].family;
  static constexpr bool kWidensKeys = kFamily == HopperFamily::kFloat8Cache;
  static constexpr bool kConvertsValues = kWidensKeys || kFamily == HopperFamily::kFloat8;
  static constexpr bool kHasFloat8Weights = kTiles.float8_weights;
  static constexpr int kConvertingWarps = kWidensKeys ? 2 : 4;  // For each tile.
  static constexpr bool kMayRunAlone = !kConvertsValues;
  static constexpr int kQTiles = kTiles.q_tiles();
  static constexpr int kQuerySlots = kQTiles * kTiles.query_stages;
  static constexpr int kItemSlots = kHopperItemSlots;
  static constexpr int kThreads = (1 + kConsumers + kConvertsValues) * kWarpgroupThreads;
  static constexpr int kConsumerRegisters = kConvertsValues && !kHasFloat8Weights ? 224
                                            : kConsumers == 2                     ? 232
                                            : kConsumers == 3                     ? 160
                                                                                  : 112;
  static constexpr int kProducerRegisters = kHasFloat8Weights ? 24 : kConsumers == 2 && !kConvertsValues ? 40 : 32;
  // The operands of the two products. FP8 widens to float16 in a quarter of the instructions that bfloat16 takes.
  using KeyElement =
      std::conditional_t<kFamily == HopperFamily::kFloat8, Float8, std::conditional_t<kWidensKeys, Half, T>>;
  using ValueElement = std::conditional_t<kHasFloat8Weights, Float8, std::conditional_t<kConvertsValues, Half, T>>;
  static constexpr bool kConvertsQueries = kWidensKeys && !kIsHalf<T>;
  using QueryTile = SharedTile<kWgmmaRows, sizeof(KeyElement) * kKeyWidth>;
  using KeyTile = SharedTile<kKeys, sizeof(KeyElement) * kKeyWidth>;
  using ValueTile = std::conditional_t<kHasFloat8Weights, SharedTile<kValueWidth + kRowsOfOnes, round_up(kKeys, 64)>,
                                       SharedTile<kKeys, 2 * kValueWidth>>;
  using RawTile = SharedTile<kKeys, round_up(kValueWidth, 64)>;
  using LoadedKeys = std::conditional_t<kWidensKeys, RawTile, KeyTile>;
  using LoadedValues = std::conditional_t<kConvertsValues, RawTile, ValueTile>;

  using Schedule =
      std::conditional_t<kTiles.ping_pong, PingPong<kTiles.parts != 1, kMayRunAlone>, RoundRobin<kConsumers>>;
  static constexpr bool kIsHstu = is_hstu(kKind);
  using Mask = std::conditional_t<kIsHstu, PairMask, WindowMask>;
  using ScoreMod =
      std::conditional_t<kConvertsValues, ScaledScores<ScoreModOf<T, kKeys, kKind>>, ScoreModOf<T, kKeys, kKind>>;
  using Weighting = std::conditional_t<
      kIsHstu, SiluWeighting<T>,
      std::conditional_t<kHasFloat8Weights, Float8Weighting<T>, SoftmaxWeighting<T, ScoreMod, ValueElement>>>;
};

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
  pipeline.initialize(warp, Config::Schedule::has_one_consumer(call) ? 1 : Config::kConsumers);
  WorkReader reader(call);
  StaticScheduler scheduler(call, pipeline.costs, static_cast<int>(threadIdx.x) - kWarpgroupThreads);
  if (Config::kMayRunAlone && call.is_single_kernel) {
    wait_for_prior_grid();
    if (warp >= 4) scheduler.read();
  } else if (warp == 0) {
    reader.start();
  }
  let_next_grid_start();
  publish_barriers();
  if (warp < 4) {
    shrink_registers<Config::kProducerRegisters>();
    if (!Config::ScoreMod::kDescends && !Config::kIsHstu && call.problem.cache.pages) {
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
  } else if (Config::kConvertsValues && warp >= 4 * (1 + Config::kConsumers)) {
    if constexpr (Config::kConvertsValues) {
      shrink_registers<Config::kProducerRegisters>();
      convert_tiles(pipeline, warp % 4);
    }
  } else {
    if (Config::kMayRunAlone && call.is_single_kernel) {
      scheduler.deal([&](uint32_t round, const WorkItem& item) { post_item<false>(call, pipeline, round, item); });
      __syncwarp();
    }
    grow_registers<Config::kConsumerRegisters>();
    if (Config::Schedule::has_one_consumer(call) && warp >= 8) return;
    HopperConsumer<Config> consumer(call, pipeline, warp / 4 - 1);
    Config::Schedule::run(consumer);
  }
}

template <class Config>
void launch_hopper_config(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  static_assert(sizeof(Pipeline<Config>) <= 227 * 1024);
  const AttentionProblem& problem = call.problem;
  const int keys = problem.cache.pages ? kPageBoxKeys : Config::kKeys;
  const auto map = [](const HeadRows& tensor, DType dtype, int heads, int dim, RaggedBox box) {
    return map_rows(in_words(tensor, dtype), heads, dim * size_of(dtype) / 2, box);
  };
  const HopperMaps maps{
      map(problem.q, problem.query_dtype(), problem.heads, problem.head_dim,
          {Config::QueryTile::kSwizzleBytes / 2, 1 << call.tiling.pack_shift, call.tiling.q_tile_queries}),
      map(problem.k, problem.key_dtype(), problem.kv_heads, problem.head_dim,
          {Config::LoadedKeys::kSwizzleBytes / 2, 1, keys}),
      map(problem.v, problem.key_dtype(), problem.kv_heads, problem.value_dim,
          {Config::LoadedValues::kSwizzleBytes / 2, 1, keys})};
  const int64_t blocks = call.is_single_kernel ? int64_t{call.static_blocks} : most_items;
  launch_persistent<attention_hopper<Config>>(launch, blocks, Config::kThreads, sizeof(Pipeline<Config>), call, maps);
}

// Instantiates a row of kHopperKernels for each of its kinds, and launches the call's.
template <class T, size_t kIndex, ScoreKind kKind = ScoreKind::kPlain>
void launch_kind(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  if constexpr (kHopperKernels[kIndex].has(kKind)) {
    if (call.kind == kKind) return launch_hopper_config<HopperConfig<T, kIndex, kKind>>(launch, call, most_items);
  }
  if constexpr (kKind != ScoreKind::kGeneral)
    launch_kind<T, kIndex, ScoreKind{static_cast<int>(kKind) + 1}>(launch, call, most_items);
}

template <class T, HopperFamily kFamily, size_t kIndex = 0>
void launch_chosen(const HopperKernel* chosen, const Launch& launch, const AttentionCall& call, int64_t most_items) {
  if constexpr (kHopperKernels[kIndex].family == kFamily) {
    if (chosen == &kHopperKernels[kIndex]) return launch_kind<T, kIndex>(launch, call, most_items);
  }
  if constexpr (kIndex + 1 < std::size(kHopperKernels))
    launch_chosen<T, kFamily, kIndex + 1>(chosen, launch, call, most_items);
}

template <DType kType, HopperFamily kFamily>
void launch_hopper(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  launch_chosen<ElementOf<kType>, kFamily>(hopper_kernel(call, kFamily), launch, call, most_items);
}

}  // namespace serrate::cuda
