#pragma once

#include "core/problems/serving.hpp"
#include "ops/common/operands.hpp"
#include "serrate/serving.h"

namespace serrate {

AppendProblem check_rotary(Operands& operands, const serrate_rotary_args& args);
AppendProblem check_append(Operands& operands, const serrate_append_to_cache_args& args);
MergeProblem check_merge(Operands& operands, const serrate_merge_attention_args& args);
Outputs outputs_of(const serrate_rotary_args& args);
Outputs outputs_of(const serrate_append_to_cache_args& args);
Outputs outputs_of(const serrate_merge_attention_args& args);

struct AppendPlan {
  NewTokens* tokens = nullptr;  // Of each sequence, as the lengths may change in place.
  bool* is_valid = nullptr;
};

AppendPlan plan(const Context& context, const AppendProblem& problem, Arena& arena);
void run(const Launch& launch, const AppendProblem& problem, const AppendPlan& plan);

// Takes the writing of the lengths from `append`, which must have `ends`.
CommitProblem put_off_lengths(AppendProblem& append, Arena& arena);
// How to launch the steps before a commit.
Launch holding_faults(const Launch& launch, const CommitProblem& problem);
void run(const Launch& launch, const CommitProblem& problem);

void run(const Launch& launch, const MergeProblem& problem, NoPlan);

}  // namespace serrate
