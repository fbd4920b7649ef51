// The generic kernels, which only models use. Their problems come from a verified graph, so nothing is checked here.
#pragma once

#include "core/problems/generic.hpp"
#include "cpu/elementwise/generic.hpp"
#include "cpu/gemm/matmul.hpp"
#include "cuda/elementwise/generic.hpp"
#include "ops/common/operands.hpp"

namespace serrate {

template <class Problem>
void run(const Launch& launch, const Problem& problem, NoPlan) {
  SERRATE_IF_CUDA (launch.context) return cuda::compute(launch, problem);
  cpu::compute(launch, problem);
}

inline int32_t* plan(const Context& context, const PackingProblem&, Arena& arena) {
  return context.is_cuda() ? arena.take<int32_t>(cuda::kMostPackingBlocks) : nullptr;
}

inline void run(const Launch& launch, const PackingProblem& problem, int32_t* counts) {
  SERRATE_IF_CUDA (launch.context) return cuda::compute(launch, problem, counts);
  cpu::compute(launch, problem);
}

inline cpu::PerThread<float> plan(const Context& context, const ProductProblem& problem, Arena& arena) {
  if (context.is_cuda()) return {};
  return cpu::plan_matmul(context, problem.rows, problem.columns, problem.depth, arena);
}

inline void run(const Launch& launch, const ProductProblem& problem, const cpu::PerThread<float>& scratch) {
  SERRATE_IF_CUDA (launch.context) return cuda::compute(launch, problem);
  cpu::compute(launch, problem, scratch);
}

}  // namespace serrate
