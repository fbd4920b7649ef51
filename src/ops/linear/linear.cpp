#include "ops/linear/linear.hpp"

#include "cuda/runtime/runtime.hpp"

namespace serrate {

LinearPlan plan(const Context& context, const LinearProblem& problem, Arena& arena) {
  if (problem.is_empty()) return {};
  if constexpr (cuda::kBuilt) {
    if (context.is_cuda()) return {{}, cuda::plan_linear(context, problem, arena)};
  }
  return {cpu::plan_linear(context, problem, arena), {}};
}

void run(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan) {
  if (problem.is_empty()) return;
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) return cuda::linear(launch, problem, plan.cuda);
  }
  cpu::linear(launch, problem, plan.cpu);
}

void run(const Launch& launch, const QuantizeProblem& problem, ConversionPlan) {
  if (problem.rows == 0) return;
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) return cuda::quantize_rows(launch, problem);
  }
  cpu::quantize_rows(launch, problem);
}

void run(const Launch& launch, const DequantizeProblem& problem, ConversionPlan) {
  if (problem.rows == 0 || problem.width == 0) return;
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) return cuda::dequantize_rows(launch, problem);
  }
  cpu::dequantize_rows(launch, problem);
}

}  // namespace serrate
