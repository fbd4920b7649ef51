#include "ops/attention/forward.hpp"

#include "cuda/runtime/runtime.hpp"

namespace serrate {

AttentionPlan plan(const Context& context, const AttentionProblem& problem, Arena& arena) {
  if constexpr (cuda::kBuilt) {
    if (context.is_cuda()) return {{}, cuda::plan_attention(context, problem, arena)};
  }
  return {cpu::plan_attention(context, problem, arena), {}};
}

void run(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan) {
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) return cuda::attention(launch, problem, plan.cuda);
  }
  cpu::attention(launch, problem, plan.cpu);
}

}  // namespace serrate
