#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/linear.hpp"

namespace serrate::cpu {

struct LinearPlan {};

LinearPlan plan_linear(const Context& context, const LinearProblem& problem, Arena& arena);
void linear(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan);

void quantize_rows(const Launch& launch, const QuantizeProblem& problem);
void dequantize_rows(const Launch& launch, const DequantizeProblem& problem);

}  // namespace serrate::cpu
