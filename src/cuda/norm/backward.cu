// The norms' backward pass.
//
// Work      Persistent groups stride through the rows, each thread keeping the same columns, so the parameters'
//           gradients build up in registers. A second kernel adds the groups' sums in a fixed order.
// Latency   A group asks L2 for its next row before it works on this one.
// Passes    A row too long for a block or a pair of them is cut into chunks, and a first launch leaves each chunk's
//           sums.
// Overflow  A row whose saved variance is infinite is shrunk by a power of two, and its squares are summed again.
#include "core/math/overflow_unit.hpp"
#include "cuda/norm/fragment.cuh"
#include "cuda/norm/norm.hpp"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kResidentThreads = 512;  // On a multiprocessor, at 128 registers each.
constexpr int kColumnSums = NormBackwardProblem::kColumnSums;
constexpr int kRowSums = 3;
constexpr int kChunkSums = kRowSums + 1;  // The last is of the squares, in a row whose variance overflowed.

constexpr int packets_for(int element_bytes) { return element_bytes == 2 ? 2 : 4; }

enum class Pass : int32_t { kWhole, kRowSums, kResult };

struct BackwardCall {
  RowSplit split;
  Pass pass;
  uint32_t blocks_per_chunk;
  double inverse_width;
  NormPlan plan;  // row_scratch is [rows, chunks, kChunkSums].
  NormBackwardProblem problem;
};

// A part is the threads that leave one row of partial column sums: a block, or a warp where a block has many groups.
SERRATE_HOST_DEVICE int parts_per_block(const RowSplit& split) {
  return split.log2_groups == 0 ? 1 : split.block_threads() / kWarpSize;
}

template <class Config>
__device__ __forceinline__ void store_column_sums(const BackwardCall& call, const Fragment<Config>& fragment,
                                                  uint32_t block, Values<Config>& sums, int index) {
  if (!call.problem.column_sum(index)) return;
#pragma unroll 1
  for (int distance = call.split.threads; distance < kWarpSize; distance *= 2) {
#pragma unroll
    for (auto& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  if (lane_index() >= call.split.threads) return;
  const int64_t part =
      int64_t{block} * parts_per_block(call.split) + (call.split.log2_groups == 0 ? 0 : threadIdx.x / kWarpSize);
  auto* const chunk =
      static_cast<typename Config::Real*>(call.plan.column_sums[index]) + part * call.problem.width + fragment.start;
  using Real = typename Config::Real;
  if (Config::kEdges && call.split.has_edges) {
#pragma unroll
    for (int i = 0; i < Config::kValues; ++i) {
      if (fragment.holds(i)) chunk[fragment.column(i)] = sums[i];
    }
  } else {
#pragma unroll
    for (int i = 0; i < Config::kEdge; i += kPackOf<Real>) {
      if (fragment.holds(i)) store_aligned(chunk + fragment.column(i), packet_of<Real>(sums + i));
    }
  }
}

// The sum of the squares of a row's `values`; in the first of two passes, only of this chunk's.
template <class Real, int kCount>
__device__ __forceinline__ Real sum_squares(const BackwardCall& call, const Group& group, const Real (&values)[kCount],
                                            Real* of_chunks, uint32_t chunk, int buffer) {
  Real squares[1] = {};
  if (call.pass == Pass::kResult) {
#pragma unroll 1
    for (int64_t i = group.lane; i < call.split.chunks; i += group.threads)
      squares[0] += of_chunks[i * kChunkSums + kRowSums];
  } else {
#pragma unroll
    for (const Real value : values) squares[0] += value * value;
  }
  group.sum(squares, buffer);
  if (call.pass == Pass::kRowSums && group.lane == 0) of_chunks[chunk * kChunkSums + kRowSums] = squares[0];
  return squares[0];
}

template <class Config>
__global__ void __launch_bounds__(kResidentThreads, 1) backward_kernel(const __grid_constant__ BackwardCall call) {
  using Real = typename Config::Real;
  constexpr bool kMayOverflow = !std::is_same_v<typename Config::Element, Half>;
  const NormBackwardProblem& problem = call.problem;
  const Group group(call.split);
  const uint32_t chunk = blockIdx.x % call.split.chunks;
  const uint32_t block = blockIdx.x / call.split.chunks;
  const int64_t row_step = int64_t{call.blocks_per_chunk} << call.split.log2_groups;
  const int64_t first_row = int64_t{block} << call.split.log2_groups;
  const Fragment<Config> own(call.split, group, first_row + group.index, chunk, problem.grad_x);
  const auto inverse_width = static_cast<Real>(call.inverse_width);
  Values<Config> grad_scale = {}, grad_bias = {}, grad_x_bias = {};
  wait_for_prior_grid();
  let_next_grid_start();

  int buffer = 0;
  for (int64_t block_row = first_row; block_row < problem.rows; block_row += row_step, buffer ^= 1) {
    Fragment<Config> fragment = own;
    fragment.row = block_row + group.index;
    if (fragment.row >= problem.rows) fragment.hold_nothing(block_row);
    const uint64_t kept = fragment.draw(problem.dropout, problem.width);
    const auto x = fragment.load(fragment.chunk_in(problem.x));
    const auto grad_out = fragment.load(fragment.chunk_in(problem.grad_out));
    const Real mean = problem.is_rms ? 0 : fragment.template of_row<Real>(problem.mean);
    Real variance = fragment.template of_row<Real>(problem.variance);
    Fragment<Config> later = own;
    later.row = fragment.row + row_step;
    if (later.row < problem.rows) {
      later.prefetch(later.chunk_in(problem.x));
      later.prefetch(later.chunk_in(problem.grad_out));
      if (problem.grad_sum && call.pass != Pass::kRowSums) later.prefetch(later.chunk_in(problem.grad_sum));
      if (group.lane == 0) {
        if (!problem.is_rms) prefetch_to_l2(&later.template of_row<Real>(problem.mean));
        prefetch_to_l2(&later.template of_row<Real>(problem.variance));
      }
    }

    const bool has_overflowed = kMayOverflow && variance == INFINITY;
    const Real shrinkage = has_overflowed ? kOverflowUnit<Real> : 1;
    Values<Config> unit = {}, grad = {};
    fragment.combine(unit, x, Replace());
#pragma unroll
    for (int i = 0; i < Config::kValues; ++i)
      unit[i] = fma(unit[i], shrinkage, fragment.holds(i) ? -mean * shrinkage : Real{});
    fragment.combine(grad, grad_out, Replace());
    fragment.combine(grad, problem.scale, Times());
    Real sums[kRowSums] = {};
    Real* const of_chunks = static_cast<Real*>(call.plan.row_scratch) + fragment.row * call.split.chunks * kChunkSums;
    if (call.pass == Pass::kResult) {
#pragma unroll 1
      for (int64_t i = group.lane; i < call.split.chunks; i += group.threads) {
#pragma unroll
        for (int j = 0; j < kRowSums; ++j) sums[j] += of_chunks[i * kChunkSums + j];
      }
    } else {
#pragma unroll
      for (int i = 0; i < Config::kValues; ++i) {
        sums[0] += unit[i];
        sums[1] += grad[i];
        sums[2] += grad[i] * unit[i];
      }
    }
    group.sum(sums, buffer);
    // `rest` is what rounding took from the saved mean.
    const Real rest = problem.is_rms ? 0 : sums[0] * inverse_width;
    if (kMayOverflow && __any_sync(kAllLanes, has_overflowed)) [[unlikely]] {
      const Real spread = sum_squares(call, group, unit, of_chunks, chunk, buffer) * inverse_width;
      if (has_overflowed) variance = greater(spread - rest * rest, Real{kLeastShrunkVariance<Real>});
    }
    if (call.pass == Pass::kRowSums) {
#pragma unroll
      for (int j = 0; j < kRowSums; ++j) {
        if (group.lane == 0) of_chunks[chunk * kChunkSums + j] = sums[j];
      }
      continue;
    }

    const Real level = problem.is_rms ? 0 : sums[1] * inverse_width;
    const Real factor = inverse_root(variance + static_cast<Real>(problem.epsilon) * shrinkage * shrinkage);
    const Real slope = (sums[2] * inverse_width - rest * level) * factor;
    Values<Config> upstream = {};
    fragment.combine(upstream, grad_out, Replace());
#pragma unroll
    for (int i = 0; i < Config::kValues; ++i) {
      unit[i] = (unit[i] - rest) * factor;
      grad_scale[i] += upstream[i] * unit[i];
      grad_bias[i] += upstream[i];
      grad[i] = (grad[i] - level - unit[i] * slope) * (factor * shrinkage);
    }
    if (problem.grad_sum) fragment.combine(grad, fragment.load(fragment.chunk_in(problem.grad_sum)), Plus());
    if (problem.grad_residual) fragment.store(fragment.chunk_in(problem.grad_residual), grad);
    fragment.drop(grad, problem.dropout, kept);
    fragment.store(fragment.chunk_in(problem.grad_x), grad);
    if constexpr (Config::kGeneral) {
#pragma unroll
      for (int i = 0; i < Config::kValues; ++i) grad_x_bias[i] += grad[i];
    }
  }
  if (call.pass == Pass::kRowSums) return;
  store_column_sums(call, own, block, grad_scale, 0);
  store_column_sums(call, own, block, grad_bias, 1);
  if constexpr (Config::kGeneral) store_column_sums(call, own, block, grad_x_bias, 2);
}

constexpr int kTotalThreads = 512;
constexpr int kPartsInFlight = 8;

// A block adds up the parts of `columns` columns, which is a power of two, for gradient blockIdx.y.
template <class Real>
__global__ void __launch_bounds__(kTotalThreads)
    total_kernel(const __grid_constant__ BackwardCall call, int64_t parts, int columns) {
  __shared__ Real totals[kTotalThreads];
  const NormParameter& gradient = call.problem.column_sum(static_cast<int>(blockIdx.y));
  const int thread = static_cast<int>(threadIdx.x);
  const int64_t width = call.problem.width;
  const int64_t column = int64_t{blockIdx.x} * columns + thread % columns;
  wait_for_prior_grid();
  let_next_grid_start();
  if (!gradient) return;
  const Real* const sums = static_cast<const Real*>(call.plan.column_sums[blockIdx.y]) + column;
  const int part_step = kTotalThreads / columns;
  Real total = 0;
  for (int64_t first = thread / columns; first < parts && column < width; first += kPartsInFlight * part_step) {
    Real terms[kPartsInFlight];
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i)
      terms[i] = first + i * part_step < parts ? sums[(first + i * part_step) * width] : 0;
#pragma unroll
    for (const Real term : terms) total += term;
  }
  for (int half = kTotalThreads / 2; half >= columns; half /= 2) {
    if (thread >= half && thread < 2 * half) totals[thread] = total;
    __syncthreads();
    if (thread < half) total += totals[thread + half];
  }
  if (thread >= columns || column >= width) return;
  if (gradient.dtype == DType::kFloat16) {
    static_cast<Half*>(gradient.data)[column] = static_cast<Half>(total);
  } else if (gradient.dtype == DType::kBFloat16) {
    static_cast<BFloat16*>(gradient.data)[column] = static_cast<BFloat16>(total);
  } else {
    static_cast<Real*>(gradient.data)[column] = total;
  }
}

struct Shape {
  RowSplit split;
  int64_t blocks_per_chunk;

  int64_t parts() const { return blocks_per_chunk * parts_per_block(split); }
};

Shape shape_of(const Context& context, const NormBackwardProblem& problem, bool has_edges) {
  const int bytes = size_of(problem.dtype);
  const int pack = kPacketBytes / bytes;
  // Larger clusters leave multiprocessors unused, so that some of a persistent grid would have to wait.
  const int cluster = context.is_hopper() ? 2 : 1;
  const RowSplit split =
      split_row(problem.width, has_edges, {pack, packets_for(bytes), kResidentThreads, cluster, kResidentThreads});
  const int64_t resident = int64_t{context.processors()} * (kResidentThreads / split.block_threads());
  int64_t blocks = greater<int64_t>(resident / split.chunks, 1);
  // Rows that are a multiple of `pack` apart have the same phase, so a group's packets stay aligned.
  if (has_edges) blocks = greater<int64_t>(blocks / pack, 1) * pack;
  return {split, lesser(blocks, ceil_div(problem.rows, int64_t{1} << split.log2_groups))};
}

template <class Config>
void launch_passes(const Launch& launch, BackwardCall call) {
  const int64_t blocks = int64_t{call.blocks_per_chunk} * call.split.chunks;
  const auto run_pass = [&](Pass pass) {
    call.pass = pass;
    launch_kernel<backward_kernel<Config>>(
        launch, {dim3(blocks), call.split.block_threads(), 0, call.split.cluster_blocks()}, call);
  };
  if (blocks == 0) return;
  if (!call.split.needs_passes()) return run_pass(Pass::kWhole);
  run_pass(Pass::kRowSums);
  run_pass(Pass::kResult);
}

template <class Real>
void launch_totals(const Launch& launch, const BackwardCall& call, int64_t parts) {
  int gradients = kColumnSums;
  while (gradients > 0 && !call.problem.column_sum(gradients - 1)) --gradients;
  if (gradients == 0) return;
  // At least a sector's worth of columns, and more while a thread has few parts to add.
  int columns = 8;
  while (columns < kTotalThreads && parts * columns < kPartsInFlight * kTotalThreads) columns *= 2;
  const dim3 blocks(ceil_div<int64_t>(call.problem.width, columns), gradients);
  launch_kernel<total_kernel<Real>>(launch, {blocks, kTotalThreads}, call, parts, columns);
}

}  // namespace

NormPlan plan_norm_backward(const Context& context, const NormBackwardProblem& problem, Arena& arena) {
  // Whether there are edges depends on addresses, which a size query does not know.
  const Shape aligned = shape_of(context, problem, false);
  const int64_t parts = greater(aligned.parts(), shape_of(context, problem, true).parts());
  const int64_t real_bytes = size_of(statistics_type(problem.dtype));
  const int64_t chunks = aligned.split.chunks;
  NormPlan plan{arena.take<char>(aligned.split.needs_passes() ? problem.rows * chunks * kChunkSums * real_bytes : 0)};
  for (int i = 0; i < kColumnSums; ++i) {
    if (problem.column_sum(i)) plan.column_sums[i] = arena.take<char>(parts * problem.width * real_bytes);
  }
  return plan;
}

void norm_backward(const Launch& launch, const NormBackwardProblem& problem, const NormPlan& plan) {
  const bool edges = has_edges(problem, problem.x, problem.grad_out, problem.grad_sum, problem.grad_x,
                               problem.grad_residual, problem.scale);
  const bool is_general = edges || problem.dropout || problem.grad_x_bias ||
                          has_folds(problem.x, problem.grad_out, problem.grad_sum, problem.grad_x,
                                    problem.grad_residual, problem.mean, problem.variance);
  const Shape shape = shape_of(launch.context, problem, edges);
  const BackwardCall call{
      shape.split, {},     static_cast<uint32_t>(shape.blocks_per_chunk), 1 / static_cast<double>(problem.width),
      plan,        problem};
  with_float_type(problem.dtype, [&]<class T>(T) {
    constexpr int kPackets = packets_for(sizeof(T));
    using General = NormConfig<T, kPackets, Edges::kAny, Options::kAll>;
    using Plain = NormConfig<T, kPackets, Edges::kNone, Options::kPlain>;
    if (is_general) {
      launch_passes<General>(launch, call);
    } else {
      launch_passes<std::conditional_t<std::is_same_v<T, double>, General, Plain>>(launch, call);
    }
    launch_totals<Wide<T>>(launch, call, shape.parts());
  });
}

}  // namespace serrate::cuda
