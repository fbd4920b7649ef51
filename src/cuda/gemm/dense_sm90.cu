// The Hopper GEMM for dense products: its tiles, scheduler and loader.
//
// Work    A block strides through the output's tiles. In a cluster of two, the blocks take tiles one above the other,
//         and share the weights.
// Latency With few rows and one tile for each block, a model's weights are loaded while the kernel before still runs.
// Tails   TMA loads zeros past the operands' ends. With few rows, the rest of x's tile is never written: it holds
//         anything, but reaches only rows that are not stored.
#include <bit>

#include "cuda/gemm/epilogue_sm90.cuh"
#include "cuda/gemm/gemm_sm90.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/ptx/grid_order.cuh"

namespace serrate::cuda {

namespace {

template <int kRows, int kColumns>
struct DenseTile {
  // The stages take all that the output's boxes, the terms and the barriers leave.
  static constexpr int kRoom = kMostSharedBytes - kRows / OutputBox::kRows * WarpStore::kSharedBytes - 3072;
  static constexpr GemmShape kShape{.rows = kRows,
                                    .columns = kColumns,
                                    .stages = kRoom / ((kRows + kColumns) * kWgmmaStepBytes),
                                    .most_cluster_blocks = 2,
                                    .producer_warps = 4,
                                    .producer_registers = kRows == 128 ? 40 : 0,
                                    .consumer_registers = kRows == 128 ? 232 : 0};
  static_assert(kShape.stages > kMaxLead);
};

// Every warp works out the tiles for itself.
template <class C>
struct DenseScheduler {
  static constexpr bool kHasEqualTiles = true;
  static constexpr bool kProducesByWarp = false;
  struct Shared {};

  struct Tile {
    int row;
    int column;
    int steps;
    int x_row;  // `row` is the output's, which holds each part of the depth below the one before.
    int first_step;

    __device__ __forceinline__ static bool has_rows(int) { return true; }
  };

  TileOrder order;  // Of whole clusters' tiles.
  int32_t steps;    // Of a part.
  int32_t log2_parts;
  int32_t part_rows;
  bool is_early;  // The warps after the producer read only constants, and need not wait.

  __device__ __forceinline__ void begin_grid() const {
    if (is_early) let_next_grid_start();
    if (!is_early || warp_index() <= C::kConsumerWarps) wait_for_prior_grid();
    let_next_grid_start();
  }

  __device__ __forceinline__ Tile tile_at(int index, int shift) const {
    const TileOrder::Place place = order[index >> log2_parts];
    const int row = ((place.row << shift) + (blockIdx.x & shift)) * C::kRows, part = index & (1 << log2_parts) - 1;
    return {row + part * part_rows, place.column * C::kColumns, steps, row, part * steps};
  }

  template <class Body>
  __device__ __forceinline__ void for_each_tile(int cluster, const Body& body) const {
    const int shift = cluster - 1;
    for (int index = blockIdx.x >> shift; index < order.count() << log2_parts; index += gridDim.x >> shift)
      body(tile_at(index, shift));
  }

  template <class Load>
  __device__ __forceinline__ void produce(Shared&, Ring<C::kStages>&, const RingCursor<C::kStages>&, int cluster,
                                          const Load& load) const {
    for_each_tile(cluster, [&](const Tile& tile) { load(tile, [](uint32_t) {}); });
  }

  template <class Multiply>
  __device__ __forceinline__ void consume(Shared&, Ring<C::kStages>&, const RingCursor<C::kStages>&, int cluster,
                                          const Multiply& multiply) const {
    for_each_tile(cluster, multiply);
  }
};

template <class C>
struct DenseLoader {
  static constexpr bool kADown = false;
  static constexpr bool kBDown = false;
  static constexpr int kStepElements = kWgmmaStepBytes / sizeof(typename C::T);

  CUtensorMap x, weight;
  int32_t stage_bytes;
  int32_t early_steps;

  __device__ __forceinline__ void prefetch() const {
    prefetch_map(weight);
    prefetch_map(x);
  }

  // A barrier counts bytes that come before it is told to expect them.
  template <class Shared>
  __device__ __forceinline__ void load_early(const DenseScheduler<C>& scheduler, Shared& shared) const {
    constexpr int kSurelyEarly = 32;  // Blocks. The others may have to wait for room, so these ask L2 for theirs.
    if (early_steps == 0 || !elect_one()) return;
    const int end = blockIdx.x < kSurelyEarly ? gridDim.x : blockIdx.x + 1;
    for (int block = blockIdx.x; block < end; block += kSurelyEarly) {
      const auto tile = scheduler.tile_at(block, 0);
      for (int step = 0; step < tile.steps; ++step) {
        const int depth = (tile.first_step + step) * kStepElements;
        if (block == blockIdx.x && step < early_steps) {
          load_matrix_box(shared_address(shared.stages.b[step]), weight, shared.ring.full[step], tile.column, depth);
        } else if (tile.x_row == 0) {
          prefetch_matrix_box(weight, tile.column, depth);
        }
      }
    }
  }

  template <class Tile>
  __device__ __forceinline__ void load(const Tile& tile, int step, uint32_t a, uint32_t b, Barrier& full,
                                       int cluster) const {
    const int depth = (tile.first_step + step) * kStepElements;
    full.arrive_expecting(stage_bytes);
    if (cluster == 1) {
      if (step >= early_steps) load_matrix_box(b, weight, full, tile.column, depth);
    } else {
      const int half = blockIdx.x % 2 * C::kColumns / 2;
      multicast_matrix_box(b + half * kWgmmaStepBytes, weight, full, tile.column + half, depth, 0b11);
    }
    load_matrix_box(a, x, full, tile.x_row, depth);
  }
};

template <class C>
void launch_tiles(const Launch& launch, const LinearProblem& problem, const WgmmaTiling& tiling,
                  const ProductParts& parts) {
  constexpr int kElementBytes = sizeof(typename C::T);
  Gemm<C, DenseScheduler<C>, DenseLoader<C>, LinearEpilogue<C>> gemm{};
  auto& [loader, epilogue, scheduler, cluster_blocks, lead] = gemm;
  scheduler.order = order_tiles(problem.rows, problem.columns, C::kRows * tiling.cluster, C::kColumns);
  scheduler.steps = static_cast<int32_t>(ceil_div<int64_t>(problem.depth, loader.kStepElements * parts.count));
  scheduler.log2_parts = std::countr_zero<uint32_t>(parts.count);
  scheduler.part_rows = parts.rows;
  const int tiles = scheduler.order.count() * parts.count;
  cluster_blocks = tiling.cluster;
  lead = C::kRows > kWgmmaRows && scheduler.steps >= C::kStages ? tiling.lead : 0;

  constexpr int64_t kMostEarlyRows = 128;
  constexpr int64_t kMostEarlyBytes = 16 << 20;  // More would push each other out of L2.
  scheduler.is_early = problem.has_constant_weight && problem.rows <= kMostEarlyRows && tiling.cluster == 1 &&
                       tiles <= launch.context.processors() &&
                       problem.depth * problem.columns * kElementBytes <= kMostEarlyBytes;
  loader.early_steps = scheduler.is_early ? lesser(scheduler.steps, C::kStages) : 0;

  const int x_rows = static_cast<int>(lesser<int64_t>(round_up<int64_t>(problem.rows, 8), C::kRows));
  loader.stage_bytes = (x_rows + C::kColumns) * kWgmmaStepBytes;
  loader.x = map_rows(problem.x.data, kElementBytes, problem.rows, problem.x.row_stride, problem.depth, x_rows);
  loader.weight = map_rows(problem.weight.data, kElementBytes, problem.columns, problem.weight.row_stride,
                           problem.depth, C::kColumns / tiling.cluster);

  const int out_bytes = size_of(problem.out_dtype);
  const uint64_t out_bits =
      reinterpret_cast<uintptr_t>(problem.out.data) | (problem.out.row_stride | problem.columns) * out_bytes;
  epilogue.problem = problem;
  epilogue.problem.rows += (parts.count - 1) * parts.rows;
  epilogue.has_map = out_bits % kPacketBytes == 0;
  if (epilogue.has_map) {
    epilogue.map = map_rows(problem.out.data, out_bytes, epilogue.problem.rows, problem.out.row_stride, problem.columns,
                            OutputBox::kRows);
  }
  const int clusters = lesser(tiles, launch.context.processors() / tiling.cluster);
  launch_gemm(launch, gemm, clusters * tiling.cluster);
}

template <class T, int kTile = 0>
void launch_typed(const Launch& launch, const LinearProblem& problem, const WgmmaTiling& tiling,
                  const ProductParts& parts) {
  using C = GemmConfig<T, DenseTile<kWgmmaTiles[kTile].rows, kWgmmaTiles[kTile].columns>>;
  if constexpr (kTile + 1 < std::size(kWgmmaTiles)) {
    if (tiling.rows != C::kRows || tiling.columns != C::kColumns)
      return launch_typed<T, kTile + 1>(launch, problem, tiling, parts);
  }
  if constexpr (!std::is_same_v<T, Float8> || C::kColumns <= kMostFloat8Columns)
    launch_tiles<C>(launch, problem, tiling, parts);
}

}  // namespace

void multiply_wgmma_tiles(const Launch& launch, const LinearProblem& problem, const WgmmaTiling& tiling,
                          const ProductParts& parts) {
  with_operand_type(problem.dtype, [&]<class T>(T) { launch_typed<T>(launch, problem, tiling, parts); });
}

}  // namespace serrate::cuda
