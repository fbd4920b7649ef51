// The fused blocks' small steps. Only a column sum may be given no rows.
#pragma once

#include "core/context.hpp"
#include "core/problems/blocks.hpp"

namespace serrate::cuda {

void inner_step(const Launch& launch, const InnerProblem& problem);
void zero_padding(const Launch& launch, const ZeroPaddingProblem& problem);
void sum_columns(const Launch& launch, const ColumnSumProblem& problem, float* partial_sums);

}  // namespace serrate::cuda
