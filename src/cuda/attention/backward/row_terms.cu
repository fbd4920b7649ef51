// The small kernels around the one for long sequences: delta for its rows, and the last sums of two terms' gradients.
#include "cuda/attention/backward/gradient_rows.cuh"
#include "cuda/attention/backward/kernels.hpp"
#include "cuda/attention/backward/row_statistics.cuh"
#include "cuda/attention/backward/work_reader.cuh"
#include "cuda/ptx/float_types.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda::backward {
namespace {

constexpr int kRowWarps = 8;
constexpr int kRowLanes = 8;
constexpr int kPassRows = kWarpSize / kRowLanes;
constexpr int kPasses = 4;  // Whose loads are in flight together.
constexpr int kTableThreads = 128;
constexpr int kSinkThreads = 1024;

// Adds the lane's share of each pass's dot product. A Word is an element, or 16 bytes of them.
template <class T, class Word>
__device__ __forceinline__ void add_dots(float (&dots)[kPasses], const Rows<T>& left, const Rows<T>& right) {
  constexpr int kElements = sizeof(Word) / sizeof(T);
#pragma unroll 1
  for (int column = lane_index() % kRowLanes * kElements; column < left.columns; column += kRowLanes * kElements) {
    Word words[kPasses][2];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = lesser(pass * kPassRows + lane_index() / kRowLanes, left.rows - 1);
      words[pass][0] = __ldcs(reinterpret_cast<const Word*>(left.from(row, column).first));
      words[pass][1] = __ldg(reinterpret_cast<const Word*>(right.from(row, column).first));
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      T pairs[2][kElements];
      memcpy(pairs, words[pass], sizeof pairs);
#pragma unroll
      for (int i = 0; i < kElements; ++i) {
        dots[pass] = fmaf(static_cast<float>(pairs[0][i]), static_cast<float>(pairs[1][i]), dots[pass]);
      }
    }
  }
}

template <class T>
__device__ __forceinline__ void keep_row(const BackwardCall& call, const WorkEntry& entry, int head, int query,
                                         float lse, float grad_lse, float dot) {
  if (is_coarse(lse, call.problem.forward.dtype)) {
    call.has_coarse_row[entry.sequence] = 1;
    call.coarse_work->exists = 1;
  }
  keep_row_terms<T>(call, call.scratch.index(entry.sequence, entry.first_query + query, head), head,
                    RowTerms::of<T>(lse, grad_lse, dot));
}

// By a warp, for 16 rows from `query` on.
template <class T>
__device__ __forceinline__ void find_row_terms(const BackwardCall& call, const WorkEntry& entry, int head, int query) {
  const AttentionProblem& problem = call.problem.forward;
  const int own_pass = lane_index() % kRowLanes;
  const int own = query + own_pass * kPassRows + lane_index() / kRowLanes;
  const bool has_row = own_pass < kPasses && own < entry.queries;
  const Rows<T> out = query_rows<T>(problem.out, entry, head, problem.value_dim).from(query, 0);
  const Rows<T> grad_out = query_rows<T>(call.problem.grad_out, entry, head, problem.value_dim).from(query, 0);
  const float lse = has_row ? row_value(problem.lse, entry, head, own) : 0;
  const float grad_lse = has_row ? row_value(call.problem.grad_lse, entry, head, own) : 0;
  float dots[kPasses] = {};
  call.inputs_aligned ? add_dots<T, uint4>(dots, out, grad_out) : add_dots<T, T>(dots, out, grad_out);
  float own_dot = 0;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const float half = quad_sum(dots[pass]);
    const float dot = half + __shfl_xor_sync(kAllLanes, half, 4);
    if (pass == own_pass) own_dot = dot;
  }
  if (has_row) keep_row<T>(call, entry, head, own, lse, grad_lse, own_dot);
}

// A warp takes a tile of queries of one head. The last come first, so that L2 keeps what the next kernel starts with.
template <class T>
__global__ void __launch_bounds__(kRowWarps* kWarpSize, 4)
    attention_backward_rows(const __grid_constant__ BackwardCall call) {
  let_next_grid_start();
  wait_for_prior_grid();
  const WorkList list = *call.listing.list;
  for (uint32_t number = blockIdx.x * kRowWarps + warp_index(); number < list.items; number += gridDim.x * kRowWarps) {
    const auto [entry, head, first, end] = query_item(call, list.entries, list.items - 1 - number);
    if (lane_index() == 0) call.scratch.shares[call.scratch.index(entry.sequence, entry.first_query + first, head)] = 0;
    if (call.problem.forward.hstu) continue;
    if (call.leaves_delta(entry)) {
      const int own[] = {first + lane_index(), first + kWarpSize + lane_index()};
      const auto lse = [&](int query) {
        return row_value(call.problem.forward.lse, entry, head, lesser(query, end - 1));
      };
      const float both[] = {lse(own[0]), lse(own[1])};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (own[half] < end) keep_row<T>(call, entry, head, own[half], both[half], 0, 0);
      }
      continue;
    }
#pragma unroll 1
    for (int query = first; query < end; query += kPasses * kPassRows) find_row_terms<T>(call, entry, head, query);
  }
}

// A block sums a head's rows in a fixed order. Rows of no sequence have a term of 0.
__global__ void __launch_bounds__(kSinkThreads) attention_backward_sinks(const __grid_constant__ BackwardCall call) {
  __shared__ double sums[kSinkThreads];
  wait_for_prior_grid();
  const RowScratch& scratch = call.scratch;
  double sum = 0;
  for (int64_t row = threadIdx.x; row < scratch.head_rows; row += kSinkThreads) {
    sum += scratch.sink_terms[scratch.index(0, row, blockIdx.x)];
  }
  for (int half = kSinkThreads / 2; half > 0; half /= 2) {
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < half) sum += sums[threadIdx.x + half];
    __syncthreads();
  }
  const TermGradient& gradient = call.problem.grad_sinks;
  if (threadIdx.x == 0) gradient.data[blockIdx.x * gradient.head_stride] = static_cast<float>(sum);
}

__global__ void __launch_bounds__(kTableThreads) attention_backward_table(const __grid_constant__ BackwardCall call) {
  wait_for_prior_grid();
  const TermGradient& table = call.problem.grad_relative_bias;
  const int64_t index = int64_t{blockIdx.x} * kTableThreads + threadIdx.x;
  if (index >= table.elements) return;
  double sum = 0;
#pragma unroll 8
  for (int copy = 0; copy < call.serial.table_copies; ++copy) sum += call.serial.tables[copy * table.elements + index];
  table.data[index] = static_cast<float>(sum);
}

}  // namespace

void launch_row_terms(const Launch& launch, const BackwardCall& call, int64_t most_tiles) {
  with_narrow_float_type(call.problem.forward.dtype, [&](auto element) {
    launch_persistent<attention_backward_rows<decltype(element)>>(launch, ceil_div<int64_t>(most_tiles, kRowWarps),
                                                                  kRowWarps * kWarpSize, 0, call);
  });
}

void launch_table_sum(const Launch& launch, const BackwardCall& call) {
  const int64_t blocks = ceil_div<int64_t>(call.problem.grad_relative_bias.elements, kTableThreads);
  launch_kernel<attention_backward_table>(launch, {dim3(blocks), kTableThreads}, call);
}

void launch_sink_gradient(const Launch& launch, const BackwardCall& call) {
  launch_kernel<attention_backward_sinks>(launch, {dim3(call.problem.forward.heads), kSinkThreads}, call);
}

}  // namespace serrate::cuda::backward
