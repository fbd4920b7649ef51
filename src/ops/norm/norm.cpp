#include "ops/norm/norm.hpp"

#include "cpu/norm/norm.hpp"
#include "cuda/norm/norm.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate {

NormPlan plan(const Context& context, const NormProblem& problem, Arena& arena) {
  if constexpr (cuda::kBuilt) {
    if (context.is_cuda()) return cuda::plan_norm(context, problem, arena);
  }
  return cpu::plan_norm(context, problem, arena);
}

void run(const Launch& launch, const NormProblem& problem, const NormPlan& plan) {
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) return cuda::norm(launch, problem, plan);
  }
  cpu::norm(launch, problem, plan);
}

NormPlan plan(const Context& context, const NormBackwardProblem& problem, Arena& arena) {
  if constexpr (cuda::kBuilt) {
    if (context.is_cuda()) return cuda::plan_norm_backward(context, problem, arena);
  }
  return cpu::plan_norm_backward(context, problem, arena);
}

void run(const Launch& launch, const NormBackwardProblem& problem, const NormPlan& plan) {
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) return cuda::norm_backward(launch, problem, plan);
  }
  cpu::norm_backward(launch, problem, plan);
}

}  // namespace serrate
