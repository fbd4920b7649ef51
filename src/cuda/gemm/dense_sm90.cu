// Dense products with the scales, bias and activation in their epilogue: sm_90a; int8, float16 and bfloat16. Counted
// in bytes, the three types have the same tiles.
//
// Work    One persistent block per SM strides through the output's tiles. In a cluster of two, the blocks take tiles
//         one above the other, and each loads half of the weights for both.
// Tiles   128 bytes of depth a stage, 128-byte swizzle; as many stages as fit.
// Roles   Warp 0            one thread issues every TMA load
//         Warp 1            puts the tile's column scales and bias in shared memory
//         Warpgroups 1-2    64 rows each: the sums, then the epilogue of tile_output_sm90.cuh
// Sync    A stage is empty once the consumers of the whole cluster have released it. The loading thread stays until
//         all have, since a block must not exit while its partner may still signal it.
// Tails   TMA loads zeros past the operands' ends. With few rows, the rest of x's tile is never written: it holds
//         anything, but reaches only rows that are not stored.
#include <utility>

#include "cuda/gemm/epilogue_sm90.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/ptx/cluster_sm90.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma_int8.cuh"
#include "cuda/ptx/wgmma_int8_sm90.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kGroupThreads = 128;
constexpr int kMostSharedBytes = 232448;
constexpr int kLeadBarrier = 1;

template <class Element, int kTile>
struct Config {
  using T = Element;
  static constexpr int kRows = kWgmmaTiles[kTile].rows;
  static constexpr int kColumns = kWgmmaTiles[kTile].columns;
  static constexpr int kGroups = kRows / 64;
  static constexpr int kWarps = 4 * kGroups;
  static constexpr int kThreads = (kGroups + 1) * kGroupThreads;
  static constexpr int kStepElements = kWgmmaStepBytes / sizeof(T);
  using XTile = SharedTile<kRows, kWgmmaStepBytes>;
  using WeightTile = SharedTile<kColumns, kWgmmaStepBytes>;
  static constexpr int kStages =
      (kMostSharedBytes - kWarps * WarpOutput::kSharedBytes - 3072) / (XTile::kBytes + WeightTile::kBytes);

  struct Shared {
    uint8_t x[kStages][XTile::kBytes];
    uint8_t weight[kStages][WeightTile::kBytes];
    uint8_t boxes[kWarps][WarpOutput::kSharedBytes];
    PairTerms terms[kColumns / 2];
    Ring<kStages> stages;
    Ring<1> terms_ring;
  };
  static_assert(sizeof(Shared) <= kMostSharedBytes && kStages > kMaxLead);
};

struct Parameters {
  CUtensorMap x, weight, out;
  LinearProblem problem;
  TileOrder order;  // Of whole clusters' tiles.
  int32_t cluster;
  int32_t lead;
  int32_t steps;
  int32_t stage_bytes;
  bool has_out_map;
};

// Calls body(first row, first column) for each tile of this block.
template <class C, class Body>
__device__ __forceinline__ void for_each_tile(const Parameters& parameters, const Body& body) {
  const int shift = parameters.cluster - 1;
  for (int index = blockIdx.x >> shift; index < parameters.order.count(); index += gridDim.x >> shift) {
    const TileOrder::Place place = parameters.order[index];
    body(((place.row << shift) + (blockIdx.x & shift)) * C::kRows, place.column * C::kColumns);
  }
}

template <class C>
__device__ __forceinline__ void load_operands(const Parameters& parameters, typename C::Shared& shared) {
  RingCursor<C::kStages> at;
  const int half = blockIdx.x % 2 * C::kColumns / 2;
  for_each_tile<C>(parameters, [&](int row, int column) {
    for (int step = 0; step < parameters.steps; ++step, at.advance()) {
      const int depth = step * C::kStepElements;
      const uint32_t weight = shared_address(shared.weight[at.stage]);
      Barrier& full = shared.stages.full[at.stage];
      shared.stages.wait_empty(at);
      full.arrive_expecting(parameters.stage_bytes);
      if (parameters.cluster == 1) {
        load_matrix_box(weight, parameters.weight, full, column, depth);
      } else {
        multicast_matrix_box(weight + half * kWgmmaStepBytes, parameters.weight, full, column + half, depth, 0b11);
      }
      load_matrix_box(shared_address(shared.x[at.stage]), parameters.x, full, row, depth);
    }
  });
  if (parameters.cluster == 1) return;
  for (int stage = 0; stage < C::kStages; ++stage, at.advance()) shared.stages.wait_empty(at);
}

template <class C>
__device__ __forceinline__ void load_terms(const Parameters& parameters, typename C::Shared& shared) {
  RingCursor<1> at;
  for_each_tile<C>(parameters, [&](int, int column) {
    PairTerms terms[C::kColumns / kChunkColumns];
#pragma unroll
    for (int i = 0; i < C::kColumns / kChunkColumns; ++i) {
      terms[i].load(parameters.problem, column + i * kChunkColumns + 2 * lane_index());
    }
    shared.terms_ring.wait_empty(at);
#pragma unroll
    for (int i = 0; i < C::kColumns / kChunkColumns; ++i) shared.terms[i * kWarpSize + lane_index()] = terms[i];
    shared.terms_ring.full[0].arrive();
    at.advance();
  });
}

template <class C>
__device__ __forceinline__ void multiply(const Parameters& parameters, typename C::Shared& shared, int warp) {
  using T = typename C::T;
  const int group = warp / 4;
  const auto release = [&](uint32_t stage) {
    if (lane_index() < parameters.cluster) arrive_in_block(shared.stages.empty[stage], lane_index());
  };
  WarpOutput output(parameters.problem, parameters.has_out_map ? &parameters.out : nullptr, shared.boxes[warp]);
  RingCursor<C::kStages> at;
  RingCursor<1> terms_at;
  // The high bits of an address hold the block's rank in its cluster, which a descriptor has no room for.
  constexpr uint32_t kWithinBlock = 0x3FFFF;
  const uint32_t first_x = (shared_address(shared.x) & kWithinBlock) + group * 64 * kWgmmaStepBytes;
  const uint32_t first_weight = shared_address(shared.weight) & kWithinBlock;
  const int signal_step = group == 0 ? parameters.lead - 1 : -1;
  for_each_tile<C>(parameters, [&](int row, int column) {
    if constexpr (std::is_same_v<T, int8_t>) output.load_row_scales(row + 16 * warp);
    if (group == 1 && parameters.lead > 0) named_sync(kLeadBarrier, 2 * kGroupThreads);
    SumOf<T> sums[C::kColumns / 2];
    uint32_t previous = 0;
#pragma unroll 1
    for (int step = 0; step < parameters.steps; ++step, at.advance()) {
      const TileOperand<typename C::XTile, Sum::kAlongRows> x(first_x + at.stage * C::XTile::kBytes);
      const TileOperand<typename C::WeightTile, Sum::kAlongRows> weight(first_weight +
                                                                        at.stage * C::WeightTile::kBytes);
      shared.stages.wait_full(at);
      wgmma_begin();
#pragma unroll
      for (int part = 0; part < kWgmmaStepBytes / 32; ++part) {
        wgmma<T, 0, 0>(sums, x.step(part), weight.step(part), step > 0 || part > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous);
      if (step == signal_step) named_arrive(kLeadBarrier, 2 * kGroupThreads);
      previous = at.stage;
    }
    wgmma_wait<0>();
    pin(sums);
    release(previous);

    if (!parameters.problem.is_exact()) shared.terms_ring.wait_full(terms_at);
    output.write(sums, shared.terms, row + 16 * warp, column);
    __syncwarp();
    if (!parameters.problem.is_exact()) shared.terms_ring.release(terms_at);
    terms_at.advance();
  });
  output.drain();
}

template <class C>
__global__ __launch_bounds__(C::kThreads, 1) void wgmma_tiles_kernel(const __grid_constant__ Parameters parameters) {
  extern __shared__ __align__(1024) uint8_t shared_bytes[];
  auto& shared = *reinterpret_cast<typename C::Shared*>(shared_bytes);
  const int warp = warp_index();
  if (threadIdx.x == 0) {
    prefetch_map(parameters.weight);
    prefetch_map(parameters.x);
    if (parameters.has_out_map) prefetch_map(parameters.out);
    shared.stages.initialize(C::kWarps * parameters.cluster);
    shared.terms_ring.full[0].initialize(kWarpSize);  // Each lane arrives for the terms that it stored.
    shared.terms_ring.empty[0].initialize(C::kWarps);
  }
  __syncwarp();
  if (parameters.cluster == 1) {
    publish_barriers();
  } else {
    publish_barriers_to_cluster();
  }
  wait_for_prior_grid();
  let_next_grid_start();

  if (warp < 4) {
    if constexpr (C::kGroups == 2) shrink_registers<56>();
    if (warp == 0 && elect_one()) load_operands<C>(parameters, shared);
    if (warp == 1 && !parameters.problem.is_exact()) load_terms<C>(parameters, shared);
  } else {
    if constexpr (C::kGroups == 2) grow_registers<224>();
    multiply<C>(parameters, shared, warp - 4);
  }
}

CUtensorMap map_rows(const void* data, int element_bytes, int64_t rows, int64_t row_stride, int64_t width,
                     int box_rows) {
  const MapAxis axes[] = {{width, 0, kWgmmaStepBytes / element_bytes}, {rows, row_stride * element_bytes, box_rows}};
  return encode_tensor_map(data, element_bytes, axes);
}

template <class C>
void launch_tiles(const Launch& launch, const LinearProblem& problem, const WgmmaTiling& tiling) {
  constexpr int kElementBytes = sizeof(typename C::T);
  const int out_bytes = size_of(problem.out_dtype);
  const int x_rows = static_cast<int>(lesser<int64_t>(round_up<int64_t>(problem.rows, 8), C::kRows));
  Parameters parameters{};
  parameters.problem = problem;
  parameters.order = order_tiles(problem.rows, problem.columns, C::kRows * tiling.cluster, C::kColumns);
  parameters.cluster = tiling.cluster;
  parameters.steps = static_cast<int32_t>(ceil_div<int64_t>(problem.depth, C::kStepElements));
  // With fewer steps than stages, the leader could signal for two tiles before the other had waited once.
  parameters.lead = C::kGroups == 2 && parameters.steps >= C::kStages ? tiling.lead : 0;
  parameters.stage_bytes = (x_rows + C::kColumns) * kWgmmaStepBytes;
  parameters.x = map_rows(problem.x.data, kElementBytes, problem.rows, problem.x.row_stride, problem.depth, x_rows);
  parameters.weight = map_rows(problem.weight.data, kElementBytes, problem.columns, problem.weight.row_stride,
                               problem.depth, C::kColumns / tiling.cluster);
  parameters.has_out_map = (reinterpret_cast<uintptr_t>(problem.out.data) | problem.out.row_stride * out_bytes |
                            problem.columns * out_bytes) %
                               kPacketBytes ==
                           0;
  if (parameters.has_out_map) {
    parameters.out =
        map_rows(problem.out.data, out_bytes, problem.rows, problem.out.row_stride, problem.columns, OutputBox::kRows);
  }
  constexpr int kSharedBytes = sizeof(typename C::Shared);
  resident_blocks<wgmma_tiles_kernel<C>>(launch.context, C::kThreads, kSharedBytes);
  const int clusters = lesser(parameters.order.count(), launch.context.processors() / tiling.cluster);
  launch_kernel<wgmma_tiles_kernel<C>>(
      launch, {dim3(clusters * tiling.cluster), C::kThreads, kSharedBytes, static_cast<unsigned>(tiling.cluster)},
      parameters);
}

template <class T, int kTile = 0>
void launch_typed(const Launch& launch, const LinearProblem& problem, const WgmmaTiling& tiling) {
  using C = Config<T, kTile>;
  if constexpr (kTile + 1 < std::size(kWgmmaTiles)) {
    if (tiling.rows != C::kRows || tiling.columns != C::kColumns)
      return launch_typed<T, kTile + 1>(launch, problem, tiling);
  }
  launch_tiles<C>(launch, problem, tiling);
}

}  // namespace

void multiply_wgmma_tiles(const Launch& launch, const LinearProblem& problem, const WgmmaTiling& tiling) {
  if (problem.is_int8()) return launch_typed<int8_t>(launch, problem, tiling);
  if (problem.dtype == DType::kFloat16) return launch_typed<Half>(launch, problem, tiling);
  launch_typed<BFloat16>(launch, problem, tiling);
}

}  // namespace serrate::cuda
