#pragma once

#include "core/context.hpp"
#include "core/problems/serving.hpp"

namespace serrate::cpu {

// `tokens` is scratch, with room for each sequence.
void append(const Launch& launch, const AppendProblem& problem, NewTokens* tokens);
void commit(const Launch& launch, const CommitProblem& problem);
void merge(const Launch& launch, const MergeProblem& problem);

}  // namespace serrate::cpu
