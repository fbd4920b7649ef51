// A product with few rows of x, at the speed of reading the weights: sm_80 and later; int8, float16 and bfloat16.
//
// Work    A block takes 16 rows of the weights and 8 or 16 of x. Its warps share out the depth, 128 bytes at a time,
//         and add their sums in a fixed order.
// Loads   Straight into the tensor cores' registers, 16 bytes a lane. That permutes the depth, but in both operands
//         alike. The weights are the 16-row operand. Rows past either end repeat the last, and are not stored.
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma_int8.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kColumns = 16;
constexpr int kLinePackets = 8;
constexpr int kLoadsInFlight = 4;  // For each row.

template <class T>
__device__ __forceinline__ const uint4* row_of(const InputMatrix& matrix, int64_t row, int64_t rows) {
  return reinterpret_cast<const uint4*>(static_cast<const T*>(matrix.data) + lesser(row, rows - 1) * matrix.row_stride);
}

// The L2 cache is coherent, so this is safe while the kernel before may still be writing.
__device__ __forceinline__ void prefetch_row(const uint4* row, int packets) {
#if __CUDA_ARCH__ >= 900
  constexpr int kMostPackets = 512;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(row), "r"(min(packets, kMostPackets) * 16));
#endif
}

__device__ __forceinline__ uint4 load_once(const uint4* packet) {
  uint4 words;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(packet));
  return words;
}

template <class T, int kRowTiles>
__global__ __launch_bounds__(kWarps* kWarpSize) void few_rows_kernel(const __grid_constant__ LinearProblem problem,
                                                                     uint32_t row_blocks) {
  constexpr int kRows = 8 * kRowTiles;
  __shared__ SumOf<T> partial[kWarps][kRows][kColumns + 4];
  const int64_t first_row = int64_t{blockIdx.x % row_blocks} * kRows;
  const int64_t first_column = int64_t{blockIdx.x / row_blocks} * kColumns;
  const int packets = static_cast<int>(problem.depth * sizeof(T) / kPacketBytes);
  const int warp = warp_index();
  const int group = lane_index() / 4;
  const int quad_lane = lane_index() % 4;
  if (threadIdx.x < kColumns && first_row == 0) {
    prefetch_row(row_of<T>(problem.weight, first_column + threadIdx.x, problem.columns), packets);
  }
  const uint4* upper = row_of<T>(problem.weight, first_column + group, problem.columns);
  const uint4* lower = row_of<T>(problem.weight, first_column + group + 8, problem.columns);
  const uint4* x[kRowTiles];
#pragma unroll
  for (int tile = 0; tile < kRowTiles; ++tile)
    x[tile] = row_of<T>(problem.x, first_row + 8 * tile + group, problem.rows);
  wait_for_prior_grid();
  let_next_grid_start();

  const int row = threadIdx.x / kColumns;
  const int column = threadIdx.x % kColumns;
  ColumnTerms<1> terms;
  terms.load(problem, first_column + column);

  SumOf<T> sums[kRowTiles][4] = {};
  for (int first = warp * kLinePackets; first < packets; first += kLoadsInFlight / 2 * kWarps * kLinePackets) {
    uint4 weights[kLoadsInFlight][2] = {};
    uint4 inputs[kLoadsInFlight][kRowTiles] = {};
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int packet = first + i / 2 * kWarps * kLinePackets + i % 2 * 4 + quad_lane;
      if (packet >= packets) continue;
      weights[i][0] = load_once(upper + packet);
      weights[i][1] = load_once(lower + packet);
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) inputs[i][tile] = x[tile][packet];
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const uint32_t front[] = {weights[i][0].x, weights[i][1].x, weights[i][0].y, weights[i][1].y};
      const uint32_t back[] = {weights[i][0].z, weights[i][1].z, weights[i][0].w, weights[i][1].w};
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile) {
        mma<T>(sums[tile], front, inputs[i][tile].x, inputs[i][tile].y);
        mma<T>(sums[tile], back, inputs[i][tile].z, inputs[i][tile].w);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 4 * kRowTiles; ++i) {
    partial[warp][i / 4 * 8 + 2 * quad_lane + i % 2][group + i / 2 % 2 * 8] = sums[i / 4][i % 4];
  }
  __syncthreads();
  if (row >= kRows || first_row + row >= problem.rows) return;
  std::conditional_t<std::is_same_v<T, int8_t>, uint32_t, float> total = 0;
#pragma unroll
  for (int i = 0; i < kWarps; ++i) total += partial[i][row][column];
  finish_run(problem, terms, Vector<SumOf<T>, 1>{{static_cast<SumOf<T>>(total)}}, first_row + row,
             first_column + column);
}

template <class T, int kRowTiles>
void launch_tiles(const Launch& launch, const LinearProblem& problem) {
  const auto row_blocks = static_cast<uint32_t>(ceil_div<int64_t>(problem.rows, 8 * kRowTiles));
  const dim3 blocks(row_blocks * ceil_div<int64_t>(problem.columns, kColumns));
  launch_kernel<few_rows_kernel<T, kRowTiles>>(launch, {blocks, kWarps * kWarpSize}, problem, row_blocks);
}

template <class T>
void launch_typed(const Launch& launch, const LinearProblem& problem) {
  if (problem.rows <= 8) return launch_tiles<T, 1>(launch, problem);
  launch_tiles<T, 2>(launch, problem);
}

}  // namespace

void multiply_few_rows(const Launch& launch, const LinearProblem& problem) {
  if (problem.is_int8()) return launch_typed<int8_t>(launch, problem);
  if (problem.dtype == DType::kFloat16) return launch_typed<Half>(launch, problem);
  launch_typed<BFloat16>(launch, problem);
}

}  // namespace serrate::cuda
