#pragma once

#include "core/problems/jagged.hpp"
#include "cpu/jagged/jagged.hpp"
#include "cuda/jagged/jagged.hpp"
#include "ops/common/operands.hpp"
#include "serrate/jagged.h"

namespace serrate {

OffsetsProblem check_lengths_to_offsets(Operands& operands, const serrate_lengths_to_offsets_args& args);
OffsetsProblem check_mask_to_offsets(Operands& operands, const serrate_mask_to_offsets_args& args);
JaggedJaggedProblem check_jagged_jagged_bmm(Operands& operands, const serrate_jagged_jagged_bmm_args& args);
JaggedDenseProblem check_jagged_dense_bmm(Operands& operands, const serrate_jagged_dense_bmm_args& args);
PairwiseProblem check_jagged_pairwise_bmm(Operands& operands, const serrate_jagged_pairwise_bmm_args& args);
SquareJaggedProblem check_square_jagged_bmm(Operands& operands, const serrate_square_jagged_bmm_args& args);
ColumnProblem check_jagged_softmax(Operands& operands, const serrate_jagged_softmax_args& args);
ColumnProblem check_jagged_softmax_backward(Operands& operands, const serrate_jagged_softmax_backward_args& args);
ColumnProblem check_jagged_reduce(Operands& operands, const serrate_jagged_reduce_args& args);
ColumnProblem check_jagged_reduce_backward(Operands& operands, const serrate_jagged_reduce_backward_args& args);
ElementwiseProblem check_jagged_to_padded(Operands& operands, const serrate_jagged_to_padded_args& args);
ElementwiseProblem check_padded_to_jagged(Operands& operands, const serrate_padded_to_jagged_args& args);
ElementwiseProblem check_jagged_elementwise(Operands& operands, const serrate_jagged_elementwise_args& args);
SelectProblem check_jagged_select(Operands& operands, const serrate_jagged_select_args& args);
SelectBackwardProblem check_jagged_select_backward(Operands& operands, const serrate_jagged_select_backward_args& args);
JoinProblem check_jagged_concat(Operands& operands, const serrate_jagged_concat_args& args);
JoinProblem check_jagged_split(Operands& operands, const serrate_jagged_split_args& args);

Outputs outputs_of(const serrate_lengths_to_offsets_args& args);
Outputs outputs_of(const serrate_mask_to_offsets_args& args);
Outputs outputs_of(const serrate_jagged_jagged_bmm_args& args);
Outputs outputs_of(const serrate_jagged_dense_bmm_args& args);
Outputs outputs_of(const serrate_jagged_pairwise_bmm_args& args);
Outputs outputs_of(const serrate_square_jagged_bmm_args& args);
Outputs outputs_of(const serrate_jagged_softmax_args& args);
Outputs outputs_of(const serrate_jagged_softmax_backward_args& args);
Outputs outputs_of(const serrate_jagged_reduce_args& args);
Outputs outputs_of(const serrate_jagged_reduce_backward_args& args);
Outputs outputs_of(const serrate_jagged_to_padded_args& args);
Outputs outputs_of(const serrate_padded_to_jagged_args& args);
Outputs outputs_of(const serrate_jagged_elementwise_args& args);
Outputs outputs_of(const serrate_jagged_select_args& args);
Outputs outputs_of(const serrate_jagged_select_backward_args& args);
Outputs outputs_of(const serrate_jagged_concat_args& args);
Outputs outputs_of(const serrate_jagged_split_args& args);

template <class Problem>
concept JaggedProblem = requires(const Context& context, const Problem& problem, Arena& arena) {
  cpu::plan_jagged(context, problem, arena);
};

template <JaggedProblem Problem>
auto plan(const Context& context, const Problem& problem, Arena& arena) {
  using Plan = BackEndPlan<decltype(cpu::plan_jagged(context, problem, arena)),
                           decltype(cuda::plan_jagged(context, problem, arena))>;
  SERRATE_IF_CUDA (context) return Plan{{}, cuda::plan_jagged(context, problem, arena)};
  return Plan{cpu::plan_jagged(context, problem, arena), {}};
}

template <JaggedProblem Problem, class Cpu, class Cuda>
void run(const Launch& launch, const Problem& problem, const BackEndPlan<Cpu, Cuda>& plan) {
  SERRATE_IF_CUDA (launch.context) return cuda::jagged(launch, problem, plan.cuda);
  cpu::jagged(launch, problem, plan.cpu);
}

}  // namespace serrate
