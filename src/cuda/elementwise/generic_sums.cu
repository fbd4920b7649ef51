// The generic kernels in which threads combine what they read: lines, batched products and the tables of a mask.
#include "cuda/elementwise/generic.hpp"
#include "cuda/elementwise/generic_access.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/warp.cuh"

namespace serrate::cuda {
namespace {

// One lane, or a whole warp.
struct Lanes {
  int count;

  __device__ int lane() const { return threadIdx.x & (count - 1); }
  __device__ int size() const { return count; }

  template <class T, class Operation>
  __device__ T combine(T value, const Operation& operation) const {
    for (int distance = count / 2; distance > 0; distance /= 2) {
      value = operation(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }

  template <class T>
  __device__ T scan(T value) const {
    for (int distance = 1; distance < count; distance *= 2) {
      const T earlier = __shfl_up_sync(kAllLanes, value, distance);
      if (lane() >= distance) value += earlier;
    }
    return value;
  }
};

// Calls, since a line is read in four places, and each would hold the code for every type.
struct CalledAccess {
  template <class Number>
  static __device__ __noinline__ Number load(AnyArray array, int64_t offset) {
    return Access::load<Number>(array, offset);
  }
  template <class Number>
  static __device__ __noinline__ void store(AnyArray array, int64_t offset, Number value) {
    Access::store(array, offset, value);
  }
};

template <class Number>
__global__ __launch_bounds__(kGenericThreads) void line_kernel(const __grid_constant__ LineProblem problem,
                                                               Lanes team) {
  let_next_grid_start();
  wait_for_prior_grid();
  const int64_t lines = problem.lines.count();
  for (int64_t line = grid_thread() / team.count; line < lines; line += grid_threads() / team.count) {
    compute_line<Number, CalledAccess>(problem, line, team);
  }
}

// A block takes 64 x 64 outputs, and each thread 4 x 4 that lie kSide apart.
constexpr int kSide = 16;
constexpr int kThreadTile = 4;
constexpr int kTile = kSide * kThreadTile;

// Fills tile[k][i] from a matrix whose axes are i and k, with zeros past its ends.
template <class Number>
__device__ __forceinline__ void load_tile(Number (&tile)[kSide][kTile + 1], const AnyArray& array, int64_t offset,
                                          int64_t count, int64_t stride, int64_t depth, int64_t depth_stride) {
#pragma unroll 1
  for (int place = threadIdx.x; place < kSide * kTile; place += kGenericThreads) {
    const int i = stride == 1 ? place % kTile : place / kSide, k = stride == 1 ? place / kTile : place % kSide;
    tile[k][i] = i < count && k < depth ? Access::load<Number>(array, offset + i * stride + k * depth_stride) : 0;
  }
}

template <class Number>
__global__ __launch_bounds__(kGenericThreads) void product_kernel(const __grid_constant__ ProductProblem problem,
                                                                  int64_t down, int64_t across, int64_t tiles) {
  __shared__ Number left[kSide][kTile + 1], right[kSide][kTile + 1];
  let_next_grid_start();
  wait_for_prior_grid();
  const int x = threadIdx.x % kSide, y = threadIdx.x / kSide;
  const int64_t* const left_strides = problem.left_strides;
  const int64_t* const right_strides = problem.right_strides;
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t column = tile % across * kTile, row = tile / across % down * kTile;
    const PerArray offsets = problem.batch.at(tile / across / down);
    Number sums[kThreadTile][kThreadTile] = {};
    for (int64_t first = 0; first < problem.depth; first += kSide) {
      load_tile(left, problem.left, offsets[ProductProblem::kLeft] + row * left_strides[0] + first * left_strides[1],
                problem.rows - row, left_strides[0], problem.depth - first, left_strides[1]);
      load_tile(right, problem.right,
                offsets[ProductProblem::kRight] + first * right_strides[0] + column * right_strides[1],
                problem.columns - column, right_strides[1], problem.depth - first, right_strides[0]);
      __syncthreads();
#pragma unroll 2
      for (int k = 0; k < kSide; ++k) {
#pragma unroll
        for (int i = 0; i < kThreadTile * kThreadTile; ++i) {
          const int m = i / kThreadTile, n = i % kThreadTile;
          sums[m][n] += left[k][y + m * kSide] * right[k][x + n * kSide];
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kThreadTile * kThreadTile; ++i) {
      const int64_t out_row = row + y + i / kThreadTile * kSide, out_column = column + x + i % kThreadTile * kSide;
      if (out_row >= problem.rows || out_column >= problem.columns) continue;
      CalledAccess::store(problem.out, offsets[ProductProblem::kOut] + out_row * problem.columns + out_column,
                          sums[i / kThreadTile][i % kThreadTile]);
    }
  }
}

// The mask is read as one array, of which each block takes a chunk.
constexpr int kMaskThreads = 1024;
constexpr int kMaskWarps = kMaskThreads / kWarpSize;

struct BlockSums {
  int32_t before;  // Over the threads ahead of this one.
  int32_t all;
};

__device__ BlockSums sum_in_block(int32_t value) {
  __shared__ int32_t warp_sums[kMaskWarps];
  const Lanes warp{kWarpSize};
  const int32_t in_warp = warp.scan(value);
  __syncthreads();
  if (lane_index() == kWarpSize - 1) warp_sums[threadIdx.x / kWarpSize] = in_warp;
  __syncthreads();
  const int32_t own = warp_sums[lane_index()];
  const int32_t over_warps = warp.scan(own);
  return {__shfl_sync(kAllLanes, over_warps - own, threadIdx.x / kWarpSize) + in_warp - value,
          __shfl_sync(kAllLanes, over_warps, kWarpSize - 1)};
}

__device__ int32_t count_chunk(const PackingProblem& problem, int64_t chunk, const FaultSink& faults) {
  const int64_t end = lesser((blockIdx.x + 1) * chunk, problem.batch * problem.length);
  int32_t count = 0;
  Fault fault;
  for (int64_t i = blockIdx.x * chunk + threadIdx.x; i < end; i += kMaskThreads) {
    const auto value = Access::load<int64_t>(problem.mask, i);
    count += value != 0;
    if (problem.zero_or_one && value != 0 && value != 1 && !fault) fault = {kBadMaskValue, 0, i, value};
  }
  if (fault) report_fault(faults, fault);
  return sum_in_block(count).all;
}

__global__ __launch_bounds__(kMaskThreads) void count_kernel(const __grid_constant__ PackingProblem problem,
                                                             int64_t chunk, int32_t* counts, FaultSink faults) {
  let_next_grid_start();
  wait_for_prior_grid();
  const int32_t count = count_chunk(problem, chunk, faults);
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}

// A single chunk is counted here, which saves a kernel.
__global__ __launch_bounds__(kMaskThreads) void place_kernel(const __grid_constant__ PackingProblem problem,
                                                             int64_t chunk, const int32_t* counts, int chunks,
                                                             FaultSink faults) {
  let_next_grid_start();
  wait_for_prior_grid();
  const int32_t own = chunks > 1 && threadIdx.x < chunks ? counts[threadIdx.x] : 0;
  const int32_t total = chunks > 1 ? sum_in_block(own).all : count_chunk(problem, chunk, faults);
  if (problem.total != nullptr) {
    if (threadIdx.x == 0) *problem.total = total;
    return;
  }
  int32_t before = sum_in_block(threadIdx.x < blockIdx.x ? own : 0).all;
  const auto length = static_cast<uint32_t>(problem.length);
  const int64_t end = lesser((blockIdx.x + 1) * chunk, problem.batch * problem.length);
  for (int64_t i = blockIdx.x * chunk + threadIdx.x; i - threadIdx.x < end; i += kMaskThreads) {
    const bool is_token = i < end && Access::load<int64_t>(problem.mask, i) != 0;
    const BlockSums sums = sum_in_block(is_token);
    const auto place = static_cast<uint32_t>(i);
    if (i < end) problem.place(place / length, place % length, is_token, before + sums.before);
    before += sums.all;
  }
  const int64_t thread = blockIdx.x * kMaskThreads + threadIdx.x, threads = gridDim.x * kMaskThreads;
  for (int64_t i = int64_t{2} * total + thread; i < 2 * problem.capacity; i += threads) problem.sources[i] = -1;
  for (int64_t i = (length == 0 ? 0 : problem.batch) + thread; i <= problem.batch; i += threads) {
    problem.offsets[i] = static_cast<int32_t>(lesser<int64_t>(total, problem.capacity));
  }
}

}  // namespace

void compute(const Launch& launch, const LineProblem& problem) {
  const Walk<LineProblem::kArrays>& along = problem.along;
  const int64_t lines = problem.lines.count();
  // Where neighbouring lines lie side by side, a thread for each reads them together.
  const bool is_strided = along.rank > 0 && along.strides[along.rank - 1][LineProblem::kX] != 1;
  const bool fills_device = lines >= int64_t{kGenericThreads} * launch.context.processors();
  const Lanes team{along.count() < 8 || (is_strided && fills_device) ? 1 : kWarpSize};
  const Grid grid = generic_grid(launch, lines * team.count);
  const Arithmetic arithmetic = arithmetic_for(problem.x.dtype);
  if (arithmetic == Arithmetic::kFloat) return launch_kernel<line_kernel<float>>(launch, grid, problem, team);
  if (arithmetic == Arithmetic::kDouble) return launch_kernel<line_kernel<double>>(launch, grid, problem, team);
  launch_kernel<line_kernel<int64_t>>(launch, grid, problem, team);
}

void compute(const Launch& launch, const ProductProblem& problem) {
  const int64_t down = ceil_div<int64_t>(problem.rows, kTile), across = ceil_div<int64_t>(problem.columns, kTile);
  const int64_t tiles = problem.batch.count() * down * across;
  const Grid grid = generic_grid(launch, tiles * kGenericThreads);
  if (problem.out.dtype == DType::kFloat64) {
    return launch_kernel<product_kernel<double>>(launch, grid, problem, down, across, tiles);
  }
  launch_kernel<product_kernel<float>>(launch, grid, problem, down, across, tiles);
}

void compute(const Launch& launch, const PackingProblem& problem, int32_t* scratch) {
  const int64_t elements = greater<int64_t>(problem.batch * problem.length, 1);
  const int64_t chunk = round_up<int64_t>(ceil_div<int64_t>(elements, kMostPackingBlocks), kMaskThreads);
  const auto chunks = static_cast<int>(ceil_div(elements, chunk));
  if (chunks > 1)
    launch_kernel<count_kernel>(launch, {dim3(chunks), kMaskThreads}, problem, chunk, scratch, launch.faults);
  launch_kernel<place_kernel>(launch, {dim3(problem.total != nullptr ? 1 : chunks), kMaskThreads}, problem, chunk,
                              static_cast<const int32_t*>(scratch), chunks, launch.faults);
}

}  // namespace serrate::cuda
