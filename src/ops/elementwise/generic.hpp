// The generic kernels, which only models use. Their problems come from a verified graph, so nothing is checked here.
#pragma once

#include "core/problems/generic.hpp"
#include "cpu/elementwise/generic.hpp"
#include "cpu/gemm/matmul.hpp"
#include "cuda/elementwise/generic.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate {

struct GenericPlan {
  cpu::PerThread<float> products;
  int32_t* counts = nullptr;
};

inline GenericPlan plan(const Context&, const MapProblem&, Arena&) { return {}; }
inline GenericPlan plan(const Context&, const GatherProblem&, Arena&) { return {}; }
inline GenericPlan plan(const Context&, const LineProblem&, Arena&) { return {}; }
inline GenericPlan plan(const Context&, const FiniteProblem&, Arena&) { return {}; }

inline GenericPlan plan(const Context& context, const PackingProblem&, Arena& arena) {
  return {{}, context.is_cuda() ? arena.take<int32_t>(cuda::kMostPackingBlocks) : nullptr};
}

inline GenericPlan plan(const Context& context, const ProductProblem& problem, Arena& arena) {
  if (context.is_cuda()) return {};
  return {cpu::plan_matmul(context, problem.rows, problem.columns, problem.depth, arena)};
}

template <class Problem>
void run(const Launch& launch, const Problem& problem, [[maybe_unused]] const GenericPlan& plan) {
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) {
      if constexpr (std::is_same_v<Problem, PackingProblem>) {
        return cuda::compute(launch, problem, plan.counts);
      } else {
        return cuda::compute(launch, problem);
      }
    }
  }
  if constexpr (std::is_same_v<Problem, ProductProblem>) {
    cpu::compute(launch, problem, plan.products);
  } else {
    cpu::compute(launch, problem);
  }
}

}  // namespace serrate
