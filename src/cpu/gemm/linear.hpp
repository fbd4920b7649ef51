#pragma once

#include "core/problems/linear.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {

struct LinearPlan {
  PerThread<float> floats;
  PerThread<int8_t> packed;   // For int8 operands whose depth is not contiguous.
  PerThread<int64_t> totals;  // A block's sums, if they may overflow.
};

LinearPlan plan_linear(const Context& context, const LinearProblem& problem, Arena& arena);
void linear(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan);

void quantize_rows(const Launch& launch, const QuantizeProblem& problem);
void dequantize_rows(const Launch& launch, const DequantizeProblem& problem);

}  // namespace serrate::cpu
