// A product with few rows of x, at the speed of reading the weights: sm_80 and later; every type but float32.
//
// Work    A block takes 16 or 32 rows of the weights and 8 or 16 of x, and all of the depth or one part. Its warps
//         share that out, 64 bytes at a time, and add their sums in a fixed order.
// Loads   Straight into the tensor cores' registers, 16 bytes a lane. That permutes the depth, but in both operands
//         alike. The weights are the 16-row operand. Rows past either end repeat the last, and are not stored.
// Latency A model's weights are loaded while the kernel before still runs, so only x is left to wait for.
// Pairs   Of 16 rows of the weights, the second eight are `distance` after the first: a gate's factors, or a rotation's
//         other channels.
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/gemm/runs.cuh"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/divisor.hpp"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/mma_bytes.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kHalfTile = 8;
constexpr int kRoundPackets = 4 * kWarps;  // Of a row, in one load of each lane.
constexpr int kLoads = 3;                  // In flight, for each row.
constexpr int kBatchPackets = kLoads * kRoundPackets;

struct FewRowsCall {
  FusedProduct fused;
  Divisor parts, row_blocks;
  Divisor distance;  // In half tiles.
  int32_t part_packets;
  int32_t part_rows;  // From one part of the output to the next.

  // Of a tile's first half.
  __device__ __forceinline__ int64_t column_of(uint32_t tile) const {
    return (tile + distance.divide(tile) * distance) * kHalfTile;
  }
};

template <class T>
__device__ __forceinline__ const uint4* row_of(const InputMatrix& matrix, int64_t row, int64_t rows) {
  return reinterpret_cast<const uint4*>(static_cast<const T*>(matrix.data) + lesser(row, rows - 1) * matrix.row_stride);
}

__device__ __forceinline__ uint4 load_once(const uint4* packet) {
  uint4 words;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(packet));
  return words;
}

// One thread's two results: a column of a tile's first half, and its partner.
template <class T>
class Pair {
 public:
  using Sums = Vector<SumOf<T>, 2>;

  __device__ __forceinline__ Pair(const FusedProduct& fused, int64_t row, int64_t column, int32_t distance,
                                  int32_t rows_before) {
    const LinearProblem& problem = fused.product;
    terms_[0].load(problem, column);
    terms_[1].load(problem, column + distance);
    has_first_ = row < problem.rows && column < fused.width();
    has_second_ = has_first_ && !fused.is_gated && column + distance < problem.columns;
    const int size = problem.out_dtype == DType::kFloat16 || problem.out_dtype == DType::kBFloat16 ? 2 : 4;
    out_ =
        settled(static_cast<char*>(problem.out.data) + ((rows_before + row) * problem.out.row_stride + column) * size);
    row_ = static_cast<int>(lesser(row, problem.rows - 1));
    const FusedRotation& rotation = fused.rotation;
    if (column < rotation.columns)
      angle_ = row_ % rotation.positions * rotation.pairs + static_cast<int>(column) % rotation.pairs;
  }

  // What the kernel before may have written.
  __device__ __forceinline__ void load(const FusedProduct& fused) {
    if constexpr (sizeof(T) == 1)
      row_scale_ =
          fused.product.row_scale
              ? __ldcg(static_cast<const float*>(fused.product.row_scale.data) + row_ * fused.product.row_scale.stride)
              : 1;
    if (angle_ < 0) return;
    cos_ = __ldcg(fused.rotation.cos + angle_);
    sin_ = __ldcg(fused.rotation.sin + angle_);
  }

  __device__ __forceinline__ void finish(const FusedProduct& fused, const Sums& sums, int32_t distance) const {
    const LinearProblem& problem = fused.product;
    const auto store = [&]<class Element>(Element first, Element second) {
      if (has_first_) *reinterpret_cast<Element*>(out_) = first;
      if (has_second_) reinterpret_cast<Element*>(out_)[distance] = second;
    };
    if (std::is_same_v<T, int8_t> && problem.is_exact()) return store(sums.values[0], sums.values[1]);
    const float second = terms_[1].apply(sums.values[1], row_scale_, 0);
    float values[] = {terms_[0].apply(sums.values[0], row_scale_, 0), second};
    activate(problem.activation, values);
    auto [a, b] = values;
    if (fused.is_gated) a *= second;
    if (angle_ >= 0) {
      a = values[0] * cos_ - values[1] * sin_;
      b = values[0] * sin_ + values[1] * cos_;
    }
    if (problem.out_dtype == DType::kBFloat16) return store(BFloat16(a), BFloat16(b));
    problem.out_dtype == DType::kFloat16 ? store(Half(a), Half(b)) : store(a, b);
  }

 private:
  ColumnTerms<1> terms_[2];
  char* out_;
  int row_, angle_ = -1;
  float row_scale_ = 1, cos_ = 1, sin_ = 0;
  bool has_first_, has_second_;
};

// Few registers leave room for the next kernels' blocks beside this one's.
template <class T, int kRowTiles, int kColumnTiles>
__global__ __launch_bounds__(kThreads,
                             kColumnTiles == 1 ? 3 : 2) void few_rows_kernel(const __grid_constant__ FewRowsCall call) {
  constexpr int kRows = kHalfTile * kRowTiles, kRowPairs = kHalfTile * kColumnTiles, kPairs = kRows * kRowPairs;
  static_assert(kPairs <= kThreads);
  __shared__ uint2 of_warps[kWarps][kPairs];
  const LinearProblem& problem = call.fused.product;
  if (problem.has_constant_weight) let_next_grid_start();
  const uint32_t block = call.parts.divide(blockIdx.x), column_block = call.row_blocks.divide(block);
  const int part = static_cast<int>(blockIdx.x - block * call.parts);
  const int64_t first_row = int64_t{block - column_block * call.row_blocks} * kRows;
  const int warp = warp_index(), group = lane_index() / 4, quad_lane = lane_index() % 4;
  const int begin = part * call.part_packets, own_packet = 4 * warp + quad_lane, distance = call.distance * kHalfTile;
  int left = min(call.part_packets, static_cast<int>(problem.depth * sizeof(T) / kPacketBytes) - begin);

  const uint4 *weight_rows[2 * kColumnTiles], *x_rows[kRowTiles];
#pragma unroll
  for (int i = 0; i < 2 * kColumnTiles; ++i) {
    const int64_t column = call.column_of(column_block * kColumnTiles + i / 2) + i % 2 * distance + group;
    weight_rows[i] = row_of<T>(problem.weight, column, problem.columns) + begin + own_packet;
  }
  const int loaded = problem.has_constant_weight ? kBatchPackets : 0;
  if (own_packet == 0 && first_row == 0 && loaded < left) {
    constexpr int kMostPackets = 512;
#pragma unroll
    for (const uint4* row : weight_rows)
      prefetch_bytes_to_l2(row + loaded, min(left - loaded, kMostPackets) * kPacketBytes);
  }
#pragma unroll
  for (int i = 0; i < kRowTiles; ++i) {
    x_rows[i] = settled(row_of<T>(problem.x, first_row + i * kHalfTile + group, problem.rows) + begin + own_packet);
  }
  if (!problem.has_constant_weight) {
    wait_for_prior_grid();
    let_next_grid_start();
  }
  uint4 weights[kLoads][2 * kColumnTiles];
  const auto holds = [&](int load) { return own_packet + load * kRoundPackets < left; };
  const auto load_weights = [&] {
#pragma unroll
    for (int i = 0; i < kLoads * 2 * kColumnTiles; ++i) {
      const int load = i % kLoads, row = i / kLoads;
      weights[load][row] = holds(load) ? load_once(weight_rows[row] + load * kRoundPackets) : uint4{};
    }
  };
  load_weights();
  const int64_t own_column =
      call.column_of(column_block * kColumnTiles + threadIdx.x / kHalfTile % kColumnTiles) + threadIdx.x % kHalfTile;
  Pair<T> own(call.fused, first_row + threadIdx.x % kPairs / kRowPairs, own_column, distance, part * call.part_rows);
  wait_for_prior_grid();

  SumOf<T> sums[kRowTiles][kColumnTiles][4] = {};
  own.load(call.fused);
  while (true) {
    uint4 inputs[kLoads][kRowTiles] = {};
#pragma unroll
    for (int i = 0; i < kLoads * kRowTiles; ++i) {
      const int load = i / kRowTiles, rows = i % kRowTiles;
      if (holds(load)) inputs[load][rows] = __ldcg(x_rows[rows] + load * kRoundPackets);
    }
#pragma unroll
    for (int i = 0; i < kLoads * kColumnTiles; ++i) {
      const int load = i / kColumnTiles, tile = i % kColumnTiles;
      const uint4 &upper = weights[load][2 * tile], &lower = weights[load][2 * tile + 1];
      const uint32_t front[] = {upper.x, lower.x, upper.y, lower.y}, back[] = {upper.z, lower.z, upper.w, lower.w};
#pragma unroll
      for (int rows = 0; rows < kRowTiles; ++rows) {
        mma<T>(sums[rows][tile], front, inputs[load][rows].x, inputs[load][rows].y);
        mma<T>(sums[rows][tile], back, inputs[load][rows].z, inputs[load][rows].w);
      }
    }
    left -= kBatchPackets;
    if (left <= 0) break;
#pragma unroll
    for (const uint4*& row : weight_rows) row += kBatchPackets;
#pragma unroll
    for (const uint4*& row : x_rows) row += kBatchPackets;
    load_weights();
  }

  using Sums = typename Pair<T>::Sums;
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles * kColumnTiles; ++i) {
    const int rows = i / 2 / kColumnTiles, tile = i / 2 % kColumnTiles, row = rows * kHalfTile + 2 * quad_lane + i % 2;
    of_warps[warp][row * kRowPairs + tile * kHalfTile + group] =
        Sums{{sums[rows][tile][i % 2], sums[rows][tile][2 + i % 2]}}.word();
  }
  __syncthreads();
  if (threadIdx.x >= kPairs) return;
  std::conditional_t<std::is_same_v<T, int8_t>, uint32_t, float> totals[2] = {};  // int8's sums wrap.
#pragma unroll
  for (int i = 0; i < 2 * kWarps; ++i) totals[i % 2] += Sums::from_word(of_warps[i / 2][threadIdx.x]).values[i % 2];
  own.finish(call.fused, {{static_cast<SumOf<T>>(totals[0]), static_cast<SumOf<T>>(totals[1])}}, distance);
}

template <class T, int kRowTiles, int kColumnTiles>
void launch_blocks(const Launch& launch, const FusedProduct& fused, const ProductParts& parts) {
  const LinearProblem& problem = fused.product;
  const int64_t row_blocks = ceil_div<int64_t>(problem.rows, kHalfTile * kRowTiles);
  const int64_t blocks = row_blocks * ceil_div<int64_t>(problem.columns, 2 * kHalfTile * kColumnTiles) * parts.count;
  const int64_t packets = problem.depth * sizeof(T) / kPacketBytes;
  const int64_t distance = fused.is_gated ? fused.width() : fused.rotation ? fused.rotation.pairs : kHalfTile;
  const FewRowsCall call{fused,
                         parts.count,
                         static_cast<int32_t>(row_blocks),
                         static_cast<int32_t>(distance / kHalfTile),
                         static_cast<int32_t>(round_up<int64_t>(ceil_div<int64_t>(packets, parts.count), 8)),
                         parts.rows};
  launch_kernel<few_rows_kernel<T, kRowTiles, kColumnTiles>>(launch, {dim3(blocks), kThreads}, call);
}

}  // namespace

void multiply_few_rows(const Launch& launch, const FusedProduct& fused, const ProductParts& parts) {
  const LinearProblem& problem = fused.product;
  with_operand_type(problem.dtype, [&]<class T>(T) {
    // The smallest blocks that still number no more than the multiprocessors.
    const int64_t smallest =
        ceil_div<int64_t>(problem.rows, kHalfTile) * ceil_div<int64_t>(problem.columns, 2 * kHalfTile) * parts.count;
    if (problem.rows <= kHalfTile || smallest <= launch.context.processors())
      return launch_blocks<T, 1, 1>(launch, fused, parts);
    const bool is_wide = problem.has_constant_weight && smallest > 2 * launch.context.processors();
    is_wide ? launch_blocks<T, 2, 2>(launch, fused, parts) : launch_blocks<T, 2, 1>(launch, fused, parts);
  });
}

}  // namespace serrate::cuda
