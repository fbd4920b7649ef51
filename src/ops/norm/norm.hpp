#pragma once

#include "core/problems/norm.hpp"
#include "ops/common/operands.hpp"
#include "serrate/norm.h"

namespace serrate {

NormProblem check_norm(Operands& operands, const serrate_norm_args& args);
NormProblem check_embedding_norm(Operands& operands, const serrate_embedding_norm_args& args);
NormBackwardProblem check_norm_backward(Operands& operands, const serrate_norm_backward_args& args);
Outputs outputs_of(const serrate_norm_args& args);
Outputs outputs_of(const serrate_embedding_norm_args& args);
Outputs outputs_of(const serrate_norm_backward_args& args);

// For operations that hold a norm. The first sets the type, sizes, kind and epsilon from the rows' tensor.
void check_norm_rows(NormRows& problem, const Tensor& rows, int row_rank, int64_t kind, double epsilon);
NormParameter check_norm_parameter(const NormRows& problem, const Tensor& parameter, const Tensor& rows, int row_rank);

NormPlan plan(const Context& context, const NormProblem& problem, Arena& arena);
void run(const Launch& launch, const NormProblem& problem, const NormPlan& plan);

NormPlan plan(const Context& context, const NormBackwardProblem& problem, Arena& arena);
void run(const Launch& launch, const NormBackwardProblem& problem, const NormPlan& plan);

}  // namespace serrate
