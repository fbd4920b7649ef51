#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/jagged.hpp"

namespace serrate::cpu {

struct JaggedPlan {};

JaggedPlan plan_jagged(const Context& context, const OffsetsProblem& problem, Arena& arena);
JaggedPlan plan_jagged(const Context& context, const JaggedJaggedProblem& problem, Arena& arena);
JaggedPlan plan_jagged(const Context& context, const JaggedDenseProblem& problem, Arena& arena);
JaggedPlan plan_jagged(const Context& context, const PairwiseProblem& problem, Arena& arena);
JaggedPlan plan_jagged(const Context& context, const SquareJaggedProblem& problem, Arena& arena);
JaggedPlan plan_jagged(const Context& context, const ColumnProblem& problem, Arena& arena);
JaggedPlan plan_jagged(const Context& context, const ElementwiseProblem& problem, Arena& arena);
JaggedPlan plan_jagged(const Context& context, const SelectProblem& problem, Arena& arena);
JaggedPlan plan_jagged(const Context& context, const SelectBackwardProblem& problem, Arena& arena);

void jagged(const Launch& launch, const OffsetsProblem& problem, const JaggedPlan& plan);
void jagged(const Launch& launch, const JaggedJaggedProblem& problem, const JaggedPlan& plan);
void jagged(const Launch& launch, const JaggedDenseProblem& problem, const JaggedPlan& plan);
void jagged(const Launch& launch, const PairwiseProblem& problem, const JaggedPlan& plan);
void jagged(const Launch& launch, const SquareJaggedProblem& problem, const JaggedPlan& plan);
void jagged(const Launch& launch, const ColumnProblem& problem, const JaggedPlan& plan);
void jagged(const Launch& launch, const ElementwiseProblem& problem, const JaggedPlan& plan);
void jagged(const Launch& launch, const SelectProblem& problem, const JaggedPlan& plan);
void jagged(const Launch& launch, const SelectBackwardProblem& problem, const JaggedPlan& plan);

}  // namespace serrate::cpu
