// The 8-bit products for sm_80 and later, and for operands at odd addresses.
//
// Work    A block takes a 128x128 tile of the output; each of its eight warps holds 64x32 of the sums.
// Tiles   Four stages of 64 bytes of depth, filled by cp.async, or byte by byte if the operand is misaligned.
//         Afterwards the same memory holds the sums, so that a warp stores whole rows.
// Tails   Rows past either end repeat the last, and are not stored. Depth past the end is zeros.
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma_bytes.cuh"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSide = 128;
constexpr int kStepBytes = 64;
constexpr int kStages = 4;
using Tile = SharedTile<kSide, kStepBytes>;
constexpr int kStageBytes = 2 * Tile::kBytes;
constexpr int kSumsPitch = kSide + 8;
constexpr int kSharedBytes = greater<int>(kStages * kStageBytes, kSide* kSumsPitch * sizeof(int32_t));

// One thread's share of loading an operand's tile: one packet from each half.
template <bool kAligned>
struct Loader {
  const int8_t* rows[2];

  __device__ __forceinline__ Loader(const InputMatrix& matrix, int64_t first, int64_t count) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t row = lesser<int64_t>(first + half * kSide / 2 + threadIdx.x / 4, count - 1);
      rows[half] = static_cast<const int8_t*>(matrix.data) + row * matrix.row_stride;
    }
  }

  __device__ __forceinline__ void load(uint8_t* tile, int step, int depth) const {
    const int byte = step * kStepBytes + threadIdx.x % 4 * kPacketBytes;
    const bool valid = byte < depth;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint8_t* to = tile + Tile::offset(threadIdx.x / 4, threadIdx.x % 4) + half * Tile::kBytes / 2;
      const int8_t* from = rows[half] + (valid ? byte : 0);
      if constexpr (kAligned) {
        copy_async(shared_address(to), from, valid);
      } else {
#pragma unroll 4
        for (int i = 0; i < kPacketBytes; ++i) to[i] = valid ? from[i] : 0;
      }
    }
  }
};

// The sums of one warp, whose corner within the tile is (`row`, `column`).
template <class T>
struct WarpSums {
  int row;
  int column;
  SumOf<T> sums[4][4][4] = {};

  __device__ __forceinline__ void add_stage(uint32_t stage) {
    const int lane = lane_index();
    const uint32_t x_start = Tile::offset(row + lane % 16, lane / 16);
    const uint32_t weight_start = Tile::offset(column + lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
    for (int part = 0; part < kStepBytes / 32; ++part) {
      uint32_t weights[8];
      load_matrices(weights, stage + Tile::kBytes + Tile::advance(weight_start, 0, part));
      load_matrices(weights + 4, stage + Tile::kBytes + Tile::advance(weight_start, 16, part));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        uint32_t x[4];
        load_matrices(x, stage + Tile::advance(x_start, 16 * i, part));
#pragma unroll
        for (int j = 0; j < 4; ++j) mma<T>(sums[i][j], x, weights[2 * j], weights[2 * j + 1]);
      }
    }
  }

  __device__ __forceinline__ void store(SumOf<T>* tile) const {
    SumOf<T>* corner = tile + (row + lane_index() / 4) * kSumsPitch + column + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const SumOf<T>* pair = sums[i / 2][j] + i % 2 * 2;
        *reinterpret_cast<Vector<SumOf<T>, 2>*>(corner + 8 * i * kSumsPitch + 8 * j) = {{pair[0], pair[1]}};
      }
    }
  }
};

template <class T, bool kAligned>
__global__ __launch_bounds__(kThreads, 2) void mma_tiles_kernel(const __grid_constant__ LinearProblem problem,
                                                                TileOrder order) {
  extern __shared__ __align__(1024) uint8_t shared[];
  const TileOrder::Place place = order[blockIdx.x];
  const int64_t first_row = int64_t{place.row} * kSide;
  const int64_t first_column = int64_t{place.column} * kSide;
  const int depth = static_cast<int>(problem.depth);
  const int steps = ceil_div(depth, kStepBytes);
  const Loader<kAligned> x(problem.x, first_row, problem.rows);
  const Loader<kAligned> weight(problem.weight, first_column, problem.columns);
  const auto load = [&](int step) {
    if (step < steps) {
      x.load(shared + step % kStages * kStageBytes, step, depth);
      weight.load(shared + step % kStages * kStageBytes + Tile::kBytes, step, depth);
    }
    commit_copies();
  };
  wait_for_prior_grid();

  const int warp = warp_index();
  WarpSums<T> sums{warp / 4 * 64, warp % 4 * 32};
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) load(step);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wait_copies<kStages - 2>();
    __syncthreads();
    load(step + kStages - 1);
    sums.add_stage(shared_address(shared) + step % kStages * kStageBytes);
  }
  let_next_grid_start();
  __syncthreads();
  auto* tile = reinterpret_cast<SumOf<T>*>(shared);
  sums.store(tile);

  const int column = 4 * lane_index();
  ColumnTerms<4> terms;
  terms.load(problem, first_column + column);
  __syncthreads();
#pragma unroll 1
  for (int row = warp; row < kSide && first_row + row < problem.rows; row += kThreads / kWarpSize) {
    const auto run = *reinterpret_cast<const Vector<SumOf<T>, 4>*>(tile + row * kSumsPitch + column);
    finish_run(problem, terms, run, first_row + row, first_column + column);
  }
}

template <class T, bool kAligned>
void launch_tiles(const Launch& launch, const LinearProblem& problem) {
  const TileOrder order = order_tiles(problem.rows, problem.columns, kSide, kSide);
  resident_blocks<mma_tiles_kernel<T, kAligned>>(launch.context, kThreads, kSharedBytes);
  launch_kernel<mma_tiles_kernel<T, kAligned>>(launch, {dim3(order.count()), kThreads, kSharedBytes}, problem, order);
}

}  // namespace

void multiply_mma_tiles(const Launch& launch, const LinearProblem& problem) {
  const auto launch_typed = [&]<class T>(T) {
    starts_on_packets(problem) ? launch_tiles<T, true>(launch, problem) : launch_tiles<T, false>(launch, problem);
  };
  problem.is_int8() ? launch_typed(int8_t{}) : launch_typed(Float8{});
}

}  // namespace serrate::cuda
