// Appending, rotating and merging, which memory bounds.
//
// An append is two kernels, as a fault must write nothing: one block checks every sequence and advances the lengths,
// and then the rows move. A thread moves two runs of a head, which hold both halves of their pairs, so that a tensor
// may be rotated in place.
#include "cuda/attention/decode/serving.hpp"
#include "cuda/attention/decode/typed_runs.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kCheckThreads = 512;
constexpr int kThreads = 128;
constexpr int kWideRun = 8;

// Each lane brings a sequence, and learns whether its pages are good. The warp shares those that have many.
__device__ __forceinline__ bool has_good_pages(const PageTable& pages, int sequence, NewTokens tokens) {
  const bool has_many = pages && tokens.end - tokens.begin > pages.page_size;
  bool is_good = has_many || !pages.check(sequence, tokens.begin, tokens.end);
  for (uint32_t owners = __ballot_sync(kAllLanes, has_many); owners != 0; owners &= owners - 1) {
    const int owner = __ffs(static_cast<int>(owners)) - 1;
    const Fault fault =
        pages.check(__shfl_sync(kAllLanes, sequence, owner), __shfl_sync(kAllLanes, tokens.begin, owner),
                    __shfl_sync(kAllLanes, tokens.end, owner), lane_index(), kWarpSize);
    if (__any_sync(kAllLanes, static_cast<bool>(fault)) && lane_index() == owner) is_good = false;
  }
  return is_good;
}

__global__ void __launch_bounds__(kCheckThreads)
    append_check(const __grid_constant__ AppendProblem problem, FaultSink faults, NewTokens* tokens, bool* is_valid) {
  __shared__ int first_fault;
  const int thread = static_cast<int>(threadIdx.x);
  const int batch = static_cast<int>(problem.batch);
  if (thread == 0) first_fault = batch;
  wait_for_prior_grid();
  let_next_grid_start();
  __syncthreads();
  for (int sequence = thread; sequence - thread < batch; sequence += kCheckThreads) {
    NewTokens own;  // Stays empty if it is at fault.
    const bool is_bad = sequence < batch && problem.read(sequence, own);
    if (!has_good_pages(problem.pages, sequence, own) || is_bad) atomicMin(&first_fault, sequence);
    if (sequence < batch) tokens[sequence] = own;
  }
  const bool has_bad_scale = __syncthreads_or(static_cast<bool>(problem.check_scales(thread, kCheckThreads)));
  const bool has_fault = first_fault < batch || has_bad_scale;
  if (thread == 0) {
    NewTokens unused;
    *is_valid = !has_fault;
    if (problem.held != nullptr) *problem.held = {};
    if (has_fault)
      report_fault(faults, first_fault < batch ? problem.read_with_pages(first_fault, unused) : problem.check_scales());
  }
  for (int sequence = thread; sequence < batch; sequence += kCheckThreads) {
    if (!has_fault) {
      problem.write_length(sequence, tokens[sequence].end);
    } else if (problem.ends != nullptr) {
      problem.ends[sequence] = 0;
    }
  }
}

__global__ void __launch_bounds__(kCheckThreads) commit_lengths(const CommitProblem problem, FaultSink faults) {
  wait_for_prior_grid();
  let_next_grid_start();
  if (problem.held->kind != 0) {
    if (threadIdx.x == 0) report_fault(faults, *problem.held);
    return;
  }
  for (int64_t sequence = threadIdx.x; sequence < problem.batch; sequence += kCheckThreads) {
    write_index(problem.new_lengths, sequence, problem.ends[sequence]);
  }
}

template <int kRun>
__device__ __forceinline__ void rotate(float (&values)[2 * kRun], const Rotation& rotation, int position, int pair) {
  float cos[kRun], sin[kRun];
  load_run<kRun>(cos, rotation.cos, rotation.dtype, position * rotation.cos_stride + pair);
  load_run<kRun>(sin, rotation.sin, rotation.dtype, position * rotation.sin_stride + pair);
  if (rotation.is_interleaved) {
#pragma unroll
    for (int n = 0; n < kRun; ++n) rotation.rotate(values[2 * n], values[2 * n + 1], cos[n], sin[n]);
  } else {
#pragma unroll
    for (int n = 0; n < kRun; ++n) rotation.rotate(values[n], values[n + kRun], cos[n], sin[n]);
  }
}

// Moves the two runs numbered `part` of one head.
template <int kRun>
__device__ __forceinline__ void move_part(const AppendProblem& problem, const TokenRoute& route, const Token& token,
                                          int position, int head, int part) {
  const Rotation& rotation = problem.rotation;
  const bool rotates = route.is_rotated && part * kRun < rotation.pairs;
  const bool has_halves = rotates && !rotation.is_interleaved;
  const int first = has_halves ? part * kRun : 2 * part * kRun;
  const int gap = has_halves ? rotation.pairs : kRun;
  const bool has_second = first + gap < route.dim;
  float values[2 * kRun] = {};
  if (!token.is_padding) {
    const int64_t from = route.from.offset(token.entry, token.row, head) + first;
    load_run<kRun>(values, route.from.data, problem.dtype, from);
    if (has_second) load_run<kRun>(values + kRun, route.from.data, problem.dtype, from + gap);
    if (rotates) rotate<kRun>(values, rotation, position, part * kRun);
  }
  int64_t to = route.to.offset(token.entry, token.row, head) + first;
  if (route.is_cached) {
    const CachePlace place = problem.pages.place(token.sequence, position);
    to = route.to.offset(place.entry, place.row, head) + first;
  }
  if (route.to_dtype == DType::kFloat8) {
    const float scale = route.scales[head];
#pragma unroll
    for (int i = 0; i < 2 * kRun; ++i) values[i] /= scale;
    store_run_of<Float8, kRun>(values, route.to.data, to);
    if (has_second) store_run_of<Float8, kRun>(values + kRun, route.to.data, to + gap);
  } else {
    store_run<kRun>(values, route.to.data, route.to_dtype, to);
    if (has_second) store_run<kRun>(values + kRun, route.to.data, route.to_dtype, to + gap);
  }
}

// A warp takes a row of one route at a time, or one of gridDim.z shares of it.
template <int kRun>
__global__ void __launch_bounds__(kThreads)
    append_rows(const __grid_constant__ AppendProblem problem, const NewTokens* tokens, const bool* is_valid) {
  constexpr int kWarps = kThreads / kWarpSize;
  const TokenRoute& route = problem.routes[blockIdx.y];
  const uint32_t parts = ceil_div(route.dim, 2 * kRun);
  wait_for_prior_grid();
  let_next_grid_start();
  if (route.heads == 0 || !*is_valid) return;
  for (int64_t row = int64_t{blockIdx.x} * kWarps + warp_index(); row < problem.rows(); row += gridDim.x * kWarps) {
    const Token token = token_at(problem.side, problem.batch, row);
    if (token.is_padding && route.is_cached) continue;
    const int position = token.is_padding ? 0 : tokens[token.sequence].begin + static_cast<int>(token.index);
    for (uint32_t item = blockIdx.z * kWarpSize + lane_index(); item < route.heads * parts;
         item += gridDim.z * kWarpSize) {
      move_part<kRun>(problem, route, token, position, static_cast<int>(item / parts), static_cast<int>(item % parts));
    }
  }
}

bool holds_wide_runs(const HeadRows& rows, DType dtype, int dim) {
  return holds_runs(kWideRun, rows.data, dtype, rows.batch_stride | rows.row_stride | rows.head_stride | dim);
}

bool moves_wide_runs(const AppendProblem& problem) {
  const Rotation& rotation = problem.rotation;
  bool holds = holds_runs(kWideRun, rotation.cos, rotation.dtype, rotation.cos_stride | rotation.pairs) &&
               holds_runs(kWideRun, rotation.sin, rotation.dtype, rotation.sin_stride);
  for (const TokenRoute& route : problem.routes) {
    holds = holds && holds_wide_runs(route.from, problem.dtype, route.dim) &&
            holds_wide_runs(route.to, route.to_dtype, route.dim);
  }
  return holds;
}

// 2^lane_bits lanes take a head's row. They are in one warp, so that the log-sum-exp may change in place.
template <int kRun>
__global__ void __launch_bounds__(kThreads) merge_rows(const __grid_constant__ MergeProblem problem, int lane_bits) {
  const int64_t items = problem.batch * problem.tokens * problem.heads;
  const int lane = static_cast<int>(threadIdx.x) & ((1 << lane_bits) - 1);
  const int block_items = kThreads >> lane_bits;
  wait_for_prior_grid();
  let_next_grid_start();
  for (int64_t first = int64_t{blockIdx.x} * block_items; first < items; first += int64_t{gridDim.x} * block_items) {
    const int64_t item = first + (threadIdx.x >> lane_bits);
    const int64_t token = lesser(item, items - 1) / problem.heads;
    const int64_t head = lesser(item, items - 1) - token * problem.heads;
    const int64_t entry = problem.batch == 1 ? 0 : token / problem.tokens;
    const int64_t row = token - entry * problem.tokens;
    const auto lse = [&](const AttentionResult& result) -> float& {
      return static_cast<float*>(result.lse.data)[result.lse.offset(entry, row, head)];
    };
    const MergeWeights weights(lse(problem.a), lse(problem.b));
    __syncwarp();
    if (item >= items) break;
    if (lane == 0 && problem.merged.lse.data != nullptr) lse(problem.merged) = weights.lse();
    for (int column = lane * kRun; column < problem.dim; column += kRun << lane_bits) {
      float a[kRun], b[kRun];
      load_run<kRun>(a, problem.a.out.data, problem.a.dtype, problem.a.out.offset(entry, row, head) + column);
      load_run<kRun>(b, problem.b.out.data, problem.b.dtype, problem.b.out.offset(entry, row, head) + column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) a[i] = weights.mix(a[i], b[i]);
      const AttentionResult& merged = problem.merged;
      store_run<kRun>(a, merged.out.data, merged.dtype, merged.out.offset(entry, row, head) + column);
    }
  }
}

uint32_t blocks_for(int64_t threads) { return lesser<int64_t>(ceil_div<int64_t>(threads, kThreads), 1 << 24); }

}  // namespace

void append(const Launch& launch, const AppendProblem& problem, NewTokens* tokens, bool* is_valid) {
  constexpr int64_t kWarpsPerProcessor = 32;
  launch_kernel<append_check>(launch, {dim3(1), kCheckThreads}, problem, launch.faults, tokens, is_valid);
  if (problem.rows() == 0) return;
  const bool is_wide = moves_wide_runs(problem);
  int routes = 1;
  int parts = 1;
  for (int index = 0; index < AppendProblem::kRoutes; ++index) {
    const TokenRoute& route = problem.routes[index];
    if (route.heads > 0) routes = index + 1;
    parts = greater(parts, route.heads * ceil_div(route.dim, is_wide ? 2 * kWideRun : 2));
  }
  // Few rows are shared among several warps, so that a decoding step waits for memory only once.
  const int64_t spare_warps = ceil_div(kWarpsPerProcessor * launch.context.processors(), problem.rows());
  const auto shares = static_cast<uint32_t>(lesser<int64_t>(ceil_div(parts, kWarpSize), spare_warps));
  const Grid grid{dim3(blocks_for(problem.rows() * kWarpSize), routes, shares), kThreads};
  if (is_wide) return launch_kernel<append_rows<kWideRun>>(launch, grid, problem, tokens, is_valid);
  launch_kernel<append_rows<1>>(launch, grid, problem, tokens, is_valid);
}

void commit(const Launch& launch, const CommitProblem& problem) {
  launch_kernel<commit_lengths>(launch, {dim3(1), kCheckThreads}, problem, launch.faults);
}

void merge(const Launch& launch, const MergeProblem& problem) {
  const auto is_aligned = [&](const AttentionResult& result) {
    return holds_wide_runs(result.out, result.dtype, problem.dim);
  };
  const bool is_wide = is_aligned(problem.a) && is_aligned(problem.b) && is_aligned(problem.merged);
  // Two runs for each lane halve the work of finding a row and its weights.
  const uint32_t lanes = ceil_div(problem.dim, is_wide ? 2 * kWideRun : 2);
  const int lane_bits = lesser<int>(std::bit_width(lanes - 1), 5);
  const Grid grid{dim3(blocks_for(problem.batch * problem.tokens * problem.heads << lane_bits)), kThreads};
  if (is_wide) return launch_kernel<merge_rows<kWideRun>>(launch, grid, problem, lane_bits);
  launch_kernel<merge_rows<1>>(launch, grid, problem, lane_bits);
}

}  // namespace serrate::cuda
