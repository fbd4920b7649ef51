#pragma once

#include "core/problems/linear.hpp"
#include "cpu/gemm/linear.hpp"
#include "cuda/gemm/linear.hpp"
#include "ops/common/operands.hpp"
#include "ops/common/row_runs.hpp"
#include "serrate/linear.h"

namespace serrate {

// cuBLASLt and the tensor maps count in 32 bits, and tiles reach a little past the end.
inline constexpr int64_t kMaxFeatures = int64_t{1} << 29;

Activation check_activation(int32_t value);
// Checks the sizes of a matrix that is summed over along `depth_axis`, and views it as [out, in].
InputMatrix check_weight(const Tensor& weight, int depth_axis);
// Checks and views an optional bias for `columns` outputs of type `dtype`.
StridedVector check_bias(const Tensor& bias, DType dtype, int64_t columns);

InRuns<LinearProblem> check_linear(Operands& operands, const serrate_linear_args& args);
InRuns<LinearProblem> check_matmul_int8(Operands& operands, const serrate_matmul_int8_args& args);
InRuns<LinearProblem> check_quantized_linear(Operands& operands, const serrate_quantized_linear_args& args);
InRuns<QuantizeProblem> check_quantize(Operands& operands, const serrate_quantize_args& args);
InRuns<DequantizeProblem> check_dequantize(Operands& operands, const serrate_dequantize_args& args);

// Products that run one after another may be planned on copies of one Arena, and so share their workspace.
using LinearPlan = BackEndPlan<cpu::LinearPlan, cuda::LinearPlan>;

LinearPlan plan(const Context& context, const LinearProblem& problem, Arena& arena);
void run(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan);
void run(const Launch& launch, const QuantizeProblem& problem, NoPlan);
void run(const Launch& launch, const DequantizeProblem& problem, NoPlan);

template <class Problem>
auto plan(const Context& context, const InRuns<Problem>& problem, Arena& arena) {
  return plan(context, problem.first, arena);
}

// The runs' tensors are x, out, and the rows' scales.
template <class Problem, class Plan>
void run(const Launch& launch, const InRuns<Problem>& problem, const Plan& plan) {
  const auto advance = []<class T>(T*& data, int64_t bytes) {
    data = static_cast<std::conditional_t<std::is_const_v<T>, const char, char>*>(data) + bytes;
  };
  if (problem.first.is_empty()) return;  // No memory then bounds the count of runs.
  for (int64_t index = 0; index < problem.runs.count(); ++index) {
    const RowRuns::PerTensor start = problem.runs.start(index);
    Problem part = problem.first;
    advance(part.x.data, start[0]);
    advance(part.out.data, start[1]);
    if constexpr (requires { part.scale; }) {
      advance(part.scale.data, start[2]);
    } else {
      advance(part.row_scale.data, start[2]);
    }
    run(launch, part, plan);
  }
}

}  // namespace serrate
