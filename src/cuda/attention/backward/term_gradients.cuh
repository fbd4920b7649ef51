// Adds a step's dS in shared memory to the gradients of the score terms. Each element that the step reaches gets one
// atomic addition, so a block that has its elements to itself sums them in a fixed order.
#pragma once

#include "cuda/attention/backward/work.hpp"
#include "cuda/attention/common/hstu.cuh"

namespace serrate::cuda::backward {

// A step's dS in shared memory, cut to the sequence.
struct GradientTile {
  const float* values;
  int stride;
  int rows;
  int columns;
  float factor;

  __device__ __forceinline__ float operator()(int row, int column) const {
    return factor * values[row * stride + column];
  }
};

// An axis of stride 0 is summed over.
__device__ __forceinline__ void add_to_matrix(float* first, int64_t row_stride, int64_t column_stride,
                                              const GradientTile& tile) {
  const int rows = row_stride == 0 ? 1 : tile.rows;
  const int columns = column_stride == 0 ? 1 : tile.columns;
#pragma unroll 1
  for (int index = static_cast<int>(threadIdx.x); index < rows * columns; index += static_cast<int>(blockDim.x)) {
    const int row = index / columns;
    const int column = index % columns;
    float total = 0;
#pragma unroll 1
    for (int i = row; i < tile.rows; i += rows) {
      float sum = 0;
#pragma unroll 1
      for (int j = column; j < tile.columns; j += columns) sum += tile(i, j);
      total += sum;
    }
    if (total != 0) atomicAdd(first + row * row_stride + column * column_stride, total);
  }
}

// `corner` is the table's entry for the tile's first key and last query, before it is clamped to [0, last].
// The block has a thread, and `sums` a float, for each diagonal.
__device__ __forceinline__ void add_to_table(float* table, int64_t stride, int corner, int last,
                                             const GradientTile& tile, float* sums) {
  const int diagonals = tile.rows + tile.columns - 1;
  const int own = static_cast<int>(threadIdx.x);
  const int shift = own - (tile.rows - 1);
  if (own < diagonals) {
    float sum = 0;
    for (int i = greater(-shift, 0); i < lesser(tile.rows, tile.columns - shift); ++i) sum += tile(i, i + shift);
    sums[own] = sum;
  }
  __syncthreads();
  const auto entry = [&](int diagonal) { return lesser(greater(corner + diagonal, 0), last); };
  if (own >= diagonals || (own > 0 && entry(own - 1) == entry(own))) return;
  float total = 0;
#pragma unroll 1
  for (int diagonal = own; diagonal < diagonals && entry(diagonal) == entry(own); ++diagonal) total += sums[diagonal];
  if (total != 0) atomicAdd(table + entry(own) * stride, total);
}

// By the whole block, with a row of `sums` for each warp. Neighbouring keys mostly share a bucket, so a warp takes 32
// of them and sums one bucket at a time.
static __device__ __noinline__ void add_time_gradients(const BackwardCall& call, const WorkEntry& entry, int head,
                                                       int query, int key, GradientTile tile,
                                                       float (*sums)[kTimeBuckets]) {
  const HstuTerms& hstu = call.problem.forward.hstu;
  const int warps = static_cast<int>(blockDim.x) / kWarpSize, lane = lane_index();
  float* own = sums[warp_index()];
  for (int bucket = lane; bucket < kTimeBuckets; bucket += kWarpSize) own[bucket] = 0;
  __syncwarp();
  for (int row = warp_index(); row < tile.rows; row += warps) {
    const int64_t time = query_time(hstu, entry, query + row);
    for (int first = 0; first < tile.columns; first += kWarpSize) {
      const float value = first + lane < tile.columns ? tile(row, first + lane) : 0;
      const int bucket =
          lesser(time_bucket(time_distance(time, key_time(hstu, entry, key + first + lane))), hstu.last_bucket);
      for (uint32_t left = __ballot_sync(kAllLanes, value != 0); left != 0;) {
        const int chosen = __shfl_sync(kAllLanes, bucket, __ffs(left) - 1);
        const float sum = warp_sum(bucket == chosen ? value : 0);
        if (lane == 0) own[chosen] += sum;
        left &= ~__ballot_sync(kAllLanes, bucket == chosen);
      }
    }
  }
  __syncthreads();
  const TermGradient& table = call.problem.grad_time_bias;
  for (int bucket = static_cast<int>(threadIdx.x); bucket < kTimeBuckets; bucket += static_cast<int>(blockDim.x)) {
    float total = 0;
    for (int warp = 0; warp < warps; ++warp) total += sums[warp][bucket];
    if (total != 0) atomicAdd(table.data + head * table.head_stride + bucket * table.column_stride, total);
  }
}

// By the whole block.
static __device__ __noinline__ void add_term_gradients(const BackwardCall& call, const WorkEntry& entry, int head,
                                                       int query, int key, GradientTile tile, float* sums) {
  const AttentionBackwardProblem& problem = call.problem;
  const auto of_head = [&](const TermGradient& term) {
    return term.data + entry.sequence * term.batch_stride + head * term.head_stride;
  };
  if (const TermGradient& bias = problem.grad_bias) {
    add_to_matrix(of_head(bias) + query * bias.row_stride + key * bias.column_stride, bias.row_stride,
                  bias.column_stride, tile);
  }
  if (const TermGradient& blocks = problem.grad_block_bias) {
    const int64_t first = call.listing.block_bounds[entry.sequence] + int64_t{query} * entry.keys + key;
    add_to_matrix(of_head(blocks) + first * blocks.column_stride, entry.keys * blocks.column_stride,
                  blocks.column_stride, tile);
  }
  if (const TermGradient& table = problem.grad_relative_bias) {
    const int radius = problem.forward.relative_radius;
    const int last_position = query + tile.rows - 1 + problem.forward.diagonal(entry.queries, entry.keys);
    const SerialAxes& serial = call.serial;
    float* copy =
        serial.table_copies > 1 ? serial.tables + entry.sequence % serial.table_copies * table.elements : table.data;
    add_to_table(copy + head * table.head_stride, table.column_stride, radius + key - last_position, 2 * radius, tile,
                 sums);
  }
}

}  // namespace serrate::cuda::backward
