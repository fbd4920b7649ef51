#pragma once

#include "core/context.hpp"
#include "core/problems/serving.hpp"

namespace serrate::cuda {

// `tokens`, with room for each sequence, and `is_valid` are scratch.
void append(const Launch& launch, const AppendProblem& problem, NewTokens* tokens, bool* is_valid);
void commit(const Launch& launch, const CommitProblem& problem);
void merge(const Launch& launch, const MergeProblem& problem);

}  // namespace serrate::cuda
