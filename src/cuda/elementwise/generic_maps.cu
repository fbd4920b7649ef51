// The kernels that compute each element of the output alone: functions, copies, gathers and tests.
//
// Work    A group of up to 32 lanes takes a chunk of a row, so the divisions that find the row are paid once for many
//         elements. Where every row is aligned floats, a lane moves four elements at a time.
#include <bit>

#include "cuda/elementwise/generic.hpp"
#include "cuda/elementwise/generic_access.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/grid_order.cuh"

namespace serrate::cuda {
namespace {

constexpr int kQuad = 4;

struct Chunks {
  int64_t count;
  int64_t in_row;
  int32_t width;
  int32_t lane_bits;
};

template <int kArrays>
Chunks cut(const Launch& launch, const RowWalk<kArrays>& walk, int lane_width) {
  const int64_t places = walk.width / lane_width, rows = walk.rows.count();
  const auto lanes = static_cast<int32_t>(std::bit_ceil(static_cast<uint32_t>(lesser<int64_t>(places, 32))));
  const int iterations = rows * places < int64_t{8192} * launch.context.processors() ? 1 : 8;
  const int32_t width = lanes * iterations * lane_width;
  const int64_t in_row = ceil_div<int64_t>(walk.width, width);
  return {rows * in_row, in_row, width, std::countr_zero(static_cast<uint32_t>(lanes))};
}

// Calls body(offsets of the row, this lane's first column, end, stride) for each of this thread's chunks.
template <int kLaneWidth, int kArrays, class Body>
__device__ __forceinline__ void for_each_chunk(const RowWalk<kArrays>& walk, const Chunks& chunks, const Body& body) {
  const int lane = threadIdx.x & ((1 << chunks.lane_bits) - 1);
  for (int64_t item = grid_thread() >> chunks.lane_bits; item < chunks.count;
       item += grid_threads() >> chunks.lane_bits) {
    const int64_t row = chunks.in_row == 1 ? item : item / chunks.in_row;
    const int64_t first = (item - row * chunks.in_row) * chunks.width;
    body(walk.rows.at(row), first + lane * kLaneWidth, lesser(first + chunks.width, walk.width),
         kLaneWidth << chunks.lane_bits);
  }
}

// `more_strides` are joined by |.
template <int kArrays>
bool has_quads(const RowWalk<kArrays>& walk, int index, const AnyArray& array, int64_t more_strides = 0) {
  int64_t strides = more_strides | walk.width;
  for (int axis = 0; axis < walk.rows.rank; ++axis) strides |= walk.rows.strides[axis][index];
  return arithmetic_for(array.dtype) == Arithmetic::kFloat && walk.steps[index] == 1 && strides % kQuad == 0 &&
         reinterpret_cast<uintptr_t>(array.data) % (kQuad * size_of(array.dtype)) == 0;
}

template <class Number, int kCount>
__device__ __forceinline__ void load(const AnyArray& array, int64_t offset, int64_t step, Number (&to)[kCount]) {
  if constexpr (kCount == kQuad) {
    if (step != 0) {
      float4 quad;
      if (array.dtype == DType::kFloat32) {
        quad = *reinterpret_cast<const float4*>(static_cast<const float*>(array.data) + offset);
      } else {
        const uint2 bits = *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(array.data) + offset);
        const bool is_half = array.dtype == DType::kFloat16;
        const float2 low = is_half ? unpack_pair<Half>(bits.x) : unpack_pair<BFloat16>(bits.x);
        const float2 high = is_half ? unpack_pair<Half>(bits.y) : unpack_pair<BFloat16>(bits.y);
        quad = {low.x, low.y, high.x, high.y};
      }
      to[0] = quad.x, to[1] = quad.y, to[2] = quad.z, to[3] = quad.w;
      return;
    }
  }
  const auto value = Access::load<Number>(array, offset);
  for (Number& element : to) element = value;
}

template <class Number, int kCount>
__device__ __forceinline__ void store(const AnyArray& array, int64_t offset, const Number (&from)[kCount]) {
  if constexpr (kCount == 1) {
    Access::store(array, offset, from[0]);
  } else if (array.dtype == DType::kFloat32) {
    *reinterpret_cast<float4*>(static_cast<float*>(array.data) + offset) = {from[0], from[1], from[2], from[3]};
  } else {
    *reinterpret_cast<uint2*>(static_cast<uint16_t*>(array.data) + offset) =
        array.dtype == DType::kFloat16
            ? uint2{pack_pair<Half>(from[0], from[1]), pack_pair<Half>(from[2], from[3])}
            : uint2{pack_pair<BFloat16>(from[0], from[1]), pack_pair<BFloat16>(from[2], from[3])};
  }
}

// A call, so that the mathematical functions are in each kernel once.
template <class Number>
__device__ __noinline__ Number apply(Function function, Activation activation, Number a, Number b, Number c) {
  return scalar::apply(function, activation, a, b, c);
}

template <class Number, int kCount>
__global__ __launch_bounds__(kGenericThreads) void map_kernel(const __grid_constant__ MapProblem problem,
                                                              Chunks chunks) {
  let_next_grid_start();
  wait_for_prior_grid();
  const Function function = problem.function;
  const PerArray steps = problem.walk.steps;
  for_each_chunk<kCount>(problem.walk, chunks, [&](const auto& row, int64_t column, int64_t end, int stride) {
#pragma unroll 1
    for (; column < end; column += stride) {
      Number values[3][kCount] = {};
#pragma unroll
      for (int i = 1; i < MapProblem::kArrays; ++i) {
        if (i <= problem.operands) load(problem.arrays[i], row[i] + column * steps[i], steps[i], values[i - 1]);
      }
      const int64_t out = row[0] + column * steps[0];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        Number& a = values[0][i];
        if (function == Function::kPosition) {
          a = static_cast<Number>(problem.first_position + out + i);
        } else if (function == Function::kAdd) {
          a = scalar::calculate(Function::kAdd, Activation::kNone, a, values[1][i]);
        } else if (function == Function::kMultiply) {
          a = scalar::calculate(Function::kMultiply, Activation::kNone, a, values[1][i]);
        } else if (function != Function::kCopy) {
          a = apply(function, problem.activation, a, values[1][i], values[2][i]);
        }
      }
      store(problem.arrays[0], out, values[0]);
    }
  });
}

template <class Number, int kCount>
__global__ __launch_bounds__(kGenericThreads) void gather_kernel(const __grid_constant__ GatherProblem problem,
                                                                 Chunks chunks, FaultSink faults) {
  let_next_grid_start();
  wait_for_prior_grid();
  const int64_t x_step = problem.walk.steps[GatherProblem::kX],
                index_step = problem.walk.steps[GatherProblem::kIndices];
  Fault fault;
  for_each_chunk<kCount>(problem.walk, chunks, [&](const auto& row, int64_t column, int64_t end, int stride) {
    int64_t found = problem.look_up(row[GatherProblem::kIndices], fault);
#pragma unroll 1
    for (; column < end; column += stride) {
      if (kCount == 1 && index_step != 0) {
        found = problem.look_up(row[GatherProblem::kIndices] + column * index_step, fault);
      }
      Number values[kCount] = {};
      if (found != GatherProblem::kNowhere)
        load(problem.x, row[GatherProblem::kX] + found + column * x_step, 1, values);
      store(problem.out, row[GatherProblem::kOut] + column, values);
    }
  });
  if (fault) report_fault(faults, fault);
}

__global__ __launch_bounds__(kGenericThreads) void finite_kernel(const __grid_constant__ FiniteProblem problem,
                                                                 int64_t quads, FaultSink faults) {
  let_next_grid_start();
  wait_for_prior_grid();
  float zero = 0;  // NaN once it has met Inf or NaN.
  for (int64_t quad = grid_thread(); quad < quads; quad += grid_threads()) {
    float values[kQuad];
    load(problem.x, quad * kQuad, 1, values);
    for (const float value : values) zero = fmaf(value, 0.0F, zero);
  }
  for (int64_t i = quads * kQuad + grid_thread(); i < problem.elements; i += grid_threads()) {
    zero = fmaf(Access::load<float>(problem.x, i), 0.0F, zero);
  }
  if (__syncthreads_or(zero != 0) && threadIdx.x == 0) report_fault(faults, {kOverflow, 0, problem.output, 0});
}

template <auto kKernel, class Problem, class... Arguments>
void launch_chunks(const Launch& launch, const Problem& problem, int lane_width, const Arguments&... arguments) {
  const Chunks chunks = cut(launch, problem.walk, lane_width);
  launch_kernel<kKernel>(launch, generic_grid(launch, chunks.count << chunks.lane_bits), problem, chunks, arguments...);
}

}  // namespace

void compute(const Launch& launch, const MapProblem& problem) {
  bool in_quads = problem.arithmetic == Arithmetic::kFloat;
  for (int i = 0; i <= problem.operands; ++i) {
    in_quads &= (i > 0 && problem.walk.steps[i] == 0) || has_quads(problem.walk, i, problem.arrays[i]);
  }
  if (in_quads) return launch_chunks<map_kernel<float, kQuad>>(launch, problem, kQuad);
  if (problem.arithmetic == Arithmetic::kFloat) return launch_chunks<map_kernel<float, 1>>(launch, problem, 1);
  if (problem.arithmetic == Arithmetic::kDouble) return launch_chunks<map_kernel<double, 1>>(launch, problem, 1);
  launch_chunks<map_kernel<int64_t, 1>>(launch, problem, 1);
}

void compute(const Launch& launch, const FiniteProblem& problem) {
  const bool is_aligned = reinterpret_cast<uintptr_t>(problem.x.data) % (kQuad * size_of(problem.x.dtype)) == 0;
  launch_kernel<finite_kernel>(launch, generic_grid(launch, ceil_div<int64_t>(problem.elements, 2 * kQuad)), problem,
                               is_aligned ? problem.elements / kQuad : 0, launch.faults);
}

void compute(const Launch& launch, const GatherProblem& problem) {
  int64_t strides = 0;
  for (int i = 0; i < problem.depth; ++i) strides |= problem.strides[i];
  if (problem.walk.steps[GatherProblem::kIndices] == 0 && has_quads(problem.walk, GatherProblem::kOut, problem.out) &&
      has_quads(problem.walk, GatherProblem::kX, problem.x, strides)) {
    return launch_chunks<gather_kernel<float, kQuad>>(launch, problem, kQuad, launch.faults);
  }
  if (arithmetic_for(problem.x.dtype) == Arithmetic::kInteger) {
    return launch_chunks<gather_kernel<int64_t, 1>>(launch, problem, 1, launch.faults);
  }
  launch_chunks<gather_kernel<double, 1>>(launch, problem, 1, launch.faults);
}

}  // namespace serrate::cuda
