// Float32 attention with heads of more than 64 on Hopper: the portable kernel's tiles and planes, multiplied by wgmma.
//
// Work     Persistent blocks; an item is one Q tile of 64 rows. A warpgroup takes 128 of its columns.
// Overlap  V is split into planes while the product with K runs, and the next K under the product with V.
// Accuracy Tensor cores truncate as they add. So an accumulator takes the small terms first, and then only two steps
//          of the leading planes, before ordinary additions take over.
#include <utility>

#include "cuda/attention/common/layout.hpp"
#include "cuda/attention/forward/portable.cuh"
#include "cuda/ptx/barrier_sm90.cuh"
#include "cuda/ptx/wgmma_sm90.cuh"

namespace serrate::cuda {
namespace {

constexpr int kWarpgroupWidth = 128;
constexpr int kLeadingSteps = 2;

template <int kWidth>
using FloatConfig = PortableConfig<float, kWidth, true, PortableTiles{4, 16, 32, kWidth / kWarpgroupWidth}>;

// Calls add(left plane, right plane) for each product that float32 needs beside that of the leading planes.
template <class Add>
__device__ __forceinline__ void for_small_terms(Add&& add) {
  add(2, 0);
  add(0, 2);
  add(1, 1);
  add(1, 0);
  add(0, 1);
}

// One warp of a warpgroup. Each product calls meanwhile() while it runs.
template <class Config>
class FloatWarpgroup : public PortableWarp<Config> {
  using Base = PortableWarp<Config>;
  using QueryTile = typename Config::QueryTile;
  using KeyTile = typename Config::KeyTile;

 public:
  using Base::Base;
  using typename Base::Scores;

  template <class Meanwhile>
  __device__ __forceinline__ void multiply_keys(Scores& scores, Meanwhile&& meanwhile) const {
    constexpr int kSteps = kWarpgroupWidth / 16;
    float parts[kSteps / kLeadingSteps][Config::kKeys / 2];
    const auto multiply = [&](int part, int left, int right, int step, bool accumulate) {
      wgmma<BFloat16, 0, 0>(parts[part], operand<QueryTile, Sum::kAlongRows>(0, left).step(step),
                            operand<KeyTile, Sum::kAlongRows>(Config::kKeyOffset, right).step(step), accumulate);
    };
    wgmma_begin();
    bool has_begun = false;
    for_small_terms([&](int left, int right) {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) multiply(0, left, right, step, std::exchange(has_begun, true));
    });
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      multiply(step / kLeadingSteps, 0, 0, step, step == 0 || step % kLeadingSteps != 0);
    }
    wgmma_commit();
    meanwhile();
    wgmma_wait<0>();
#pragma unroll
    for (auto& part : parts) pin(part);
    static_assert(kSteps / kLeadingSteps == 4);
#pragma unroll
    for (int i = 0; i < Config::kKeys / 2; ++i) scores[0][i] = parts[0][i] + parts[1][i] + (parts[2][i] + parts[3][i]);
  }

  template <class Meanwhile>
  __device__ __forceinline__ void add_values(Scores& scores, int key, Meanwhile&& meanwhile) {
    static_assert(Config::kKeys == 16 * kLeadingSteps);
    typename Base::Operand weights[kLeadingSteps] = {};
    if (this->sees(key)) {
      this->weigh(scores, key);
#pragma unroll
      for (int step = 0; step < kLeadingSteps; ++step) Base::pack(weights[step], &scores[0][8 * step]);
    }
    float part[kWarpgroupWidth / 2];
    bool has_begun = false;
    const auto add = [&](int left, int right) {
      const auto values = operand<KeyTile, Sum::kDownRows>(Config::kValueOffset, right);
#pragma unroll
      for (int step = 0; step < kLeadingSteps; ++step) {
        wgmma<BFloat16, 1>(part, weights[step][left], values.step(step), std::exchange(has_begun, true));
      }
    };
    pin_planes(weights);
    wgmma_begin();
    for_small_terms(add);
    add(0, 0);
    wgmma_commit();
    meanwhile();
    wgmma_wait<0>();
    pin(part);
    pin_planes(weights);
#pragma unroll
    for (int i = 0; i < kWarpgroupWidth / 2; ++i) this->sums_[0][i] += part[i];
  }

 private:
  // The warpgroup's columns of a plane of the tile at `offset`.
  template <class Tile, Sum kSum>
  __device__ __forceinline__ TileOperand<Tile, kSum> operand(int offset, int plane) const {
    TileOperand<Tile, kSum> result(this->shared_ + panel_ * Tile::kPanelBytes);
    result.low += (offset + plane * Tile::kBytes) >> 4;
    return result;
  }

  __device__ __forceinline__ static void pin_planes(typename Base::Operand (&weights)[kLeadingSteps]) {
#pragma unroll
    for (int i = 0; i < kLeadingSteps * kFloatPlanes; ++i) pin(weights[i / kFloatPlanes][i % kFloatPlanes]);
  }

  int panel_ = Config::first_column() / 8 / KeyTile::kPanelChunks;
};

template <class Config>
__device__ __forceinline__ void attend_float(const AttentionCall& call, const WorkItem& item, char* shared) {
  const AttentionProblem& problem = call.problem;
  const KeyRange visible = item_keys<Config>(call, item);
  const KeyRange keys{uniform(visible.begin), uniform(visible.end)};
  const int kv_head = item.head / problem.group_size();
  StagedFloats<Config, typename Config::KeyTile> staged;
  const auto fetch = [&](const HeadRows& tensor, int dim, int key) {
    staged.fetch(key_source<float>(tensor, item.entry, kv_head, key, key < keys.end ? dim : 0));
  };
  stage_queries<Config>(shared, query_source<float>(call, item),
                        [&] { fetch(problem.k, problem.head_dim, keys.begin); });
  staged.store(shared + Config::kKeyOffset);
  FloatWarpgroup<Config> warp(call, item, shared_address(shared));
  const typename Config::Exchange exchange = Config::exchange(shared);
  for (int key = keys.begin; key < keys.end; key += Config::kKeys) {
    typename FloatWarpgroup<Config>::Scores scores;
    // Loads go after the fence, which would wait for them, and before the barrier, which keeps them early.
    fence_async_proxy();
    fetch(problem.v, problem.value_dim, key);
    __syncthreads();
    warp.multiply_keys(scores, [&] { staged.store(shared + Config::kValueOffset); });
    if constexpr (Config::kTiles.parts > 1) exchange.offer(scores[0]);
    fence_async_proxy();
    fetch(problem.k, problem.head_dim, key + Config::kKeys);
    __syncthreads();
    if constexpr (Config::kTiles.parts > 1) exchange.total(scores[0]);
    warp.add_values(scores, key, [&] { staged.store(shared + Config::kKeyOffset); });
  }
  warp.store();
}

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, 1) attention_float(const __grid_constant__ AttentionCall call) {
  extern __shared__ __align__(1024) char shared[];
  for_each_item<Config>(call, shared, [&](const WorkItem& item) { attend_float<Config>(call, item, shared); });
}

template <class Config>
void launch_config(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  launch_persistent<attention_float<Config>>(launch, most_items, Config::kThreads, Config::kSharedBytes, call);
}

}  // namespace

bool suits_hopper_float(const Context& context, const AttentionCall& call, int pack_shift) {
  const AttentionProblem& problem = call.problem;
  if (!context.is_hopper() || problem.dtype != DType::kFloat32 || !call.inputs_aligned || problem.cache ||
      problem.hstu || is_wide(problem))
    return false;
  const int width = tile_width(problem);
  if (width != 256 || problem.batch_invariant) return width >= kWarpgroupWidth;
  // Here one block fills a multiprocessor. The portable kernel's two are faster if a sequence fits in a Q tile of
  // theirs.
  constexpr PortableTiles kPortable = portable_tiles(256, true, true);
  const int64_t rows = total_rows(problem.query_side, problem.batch) << pack_shift;
  return rows > int64_t{kPortable.warps * kPortable.warp_rows} * problem.batch;
}

void launch_hopper_float(const Launch& launch, const AttentionCall& call, int64_t most_items) {
  if (tile_width(call.problem) == 128) return launch_config<FloatConfig<128>>(launch, call, most_items);
  launch_config<FloatConfig<256>>(launch, call, most_items);
}

}  // namespace serrate::cuda
