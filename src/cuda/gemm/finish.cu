// Finishes the sums of a product that has no epilogue of its own. Dequantising is that step alone.
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/gemm/linear.hpp"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/grid_order.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRunColumns = 8;
constexpr int kRowsInFlight = 2;

// A thread keeps to one run of columns, and strides down the rows. Null `sums` stands for zeros.
template <class T>
__global__ __launch_bounds__(kThreads) void finish_kernel(const __grid_constant__ LinearProblem problem,
                                                          InputMatrix sums, int64_t runs, int64_t lanes) {
  const int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t column = item % runs * kRunColumns;
  wait_for_prior_grid();
  if (item >= runs * lanes) return;
  ColumnTerms<kRunColumns> terms;
  terms.load(problem, column);
  const auto load = [&](int64_t row) {
    const bool exists = row < problem.rows && sums.data != nullptr;
    return Vector<T, kRunColumns>::load(static_cast<const T*>(sums.data) + row * sums.row_stride + column,
                                        exists ? problem.columns - column : 0);
  };
  int64_t row = item / runs;
  Vector<T, kRunColumns> ahead[kRowsInFlight] = {load(row), load(row + lanes)};
#pragma unroll 1
  for (; row < problem.rows; row += lanes) {
    const Vector<T, kRunColumns> run = ahead[0];
    ahead[0] = ahead[1];
    ahead[1] = load(row + kRowsInFlight * lanes);
    finish_run(problem, terms, run, row, column);
  }
}

template <class T>
void launch_finish(const Launch& launch, const LinearProblem& problem, const InputMatrix& sums) {
  const int64_t threads =
      int64_t{resident_blocks<finish_kernel<T>>(launch.context, kThreads, 0)} * launch.context.processors() * kThreads;
  const int64_t runs = ceil_div<int64_t>(problem.columns, kRunColumns);
  const int64_t lanes = lesser(greater<int64_t>(threads / runs, 1), problem.rows);
  launch_kernel<finish_kernel<T>>(launch, {dim3(ceil_div<int64_t>(runs * lanes, kThreads)), kThreads}, problem, sums,
                                  runs, lanes);
}

__global__ __launch_bounds__(kThreads) void add_slice_kernel(const __grid_constant__ LinearProblem problem,
                                                             int64_t* totals, bool is_first, bool is_last,
                                                             FaultSink faults) {
  wait_for_prior_grid();
  Fault fault;
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < problem.rows * problem.columns; i += step) {
    const int64_t column = i % problem.columns;
    int32_t& out = static_cast<int32_t*>(problem.out.data)[i / problem.columns * problem.out.row_stride + column];
    const int64_t total = (is_first ? 0 : totals[i]) + out;
    if (is_last) {
      out = static_cast<int32_t>(total);
      if (!fault && (total < INT32_MIN || total > INT32_MAX)) fault = {kSumTooLarge, 0, column, total};
    } else {
      totals[i] = total;
    }
  }
  // The record may be in host memory, where an atomic operation is slow: one thread of a block reports.
  __shared__ uint32_t reporter;
  if (fault) atomicExch(&reporter, threadIdx.x);
  __syncthreads();
  if (fault && reporter == threadIdx.x) report_fault(faults, fault);
}

}  // namespace

void finish_sums(const Launch& launch, const LinearProblem& problem, DType dtype, const InputMatrix& sums) {
  switch (dtype) {
    case DType::kFloat32:
      return launch_finish<float>(launch, problem, sums);
    case DType::kFloat16:
      return launch_finish<Half>(launch, problem, sums);
    case DType::kBFloat16:
      return launch_finish<BFloat16>(launch, problem, sums);
    case DType::kInt8:
      return launch_finish<int8_t>(launch, problem, sums);
    case DType::kFloat8:
      return launch_finish<Float8>(launch, problem, sums);
    default:
      return launch_finish<int32_t>(launch, problem, sums);
  }
}

void add_slice(const Launch& launch, const LinearProblem& problem, int64_t* totals, bool is_first, bool is_last) {
  launch_persistent<add_slice_kernel>(launch, ceil_div<int64_t>(problem.rows * problem.columns, kThreads), kThreads, 0,
                                      problem, totals, is_first, is_last, launch.faults);
}

void dequantize_rows(const Launch& launch, const DequantizeProblem& problem) {
  LinearProblem finish;
  finish.out_dtype = problem.out_dtype;
  finish.rows = problem.rows;
  finish.columns = problem.width;
  finish.out = problem.out;
  finish.row_scale = problem.row_scale;
  finish.column_scale = problem.column_scale;
  finish_sums(launch, finish, problem.dtype, problem.x);
}

}  // namespace serrate::cuda
