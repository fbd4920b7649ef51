#pragma once

#include <cstddef>

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/jagged.hpp"
#include "cuda/jagged/scan.hpp"

namespace serrate::cuda {

// Room for the results of spans of segments, until they are merged.
struct Partials {
  char* data = nullptr;
  int64_t bytes = 0;
};

struct BlockStartsPlan {
  ScanPlan scan;
  int64_t* starts = nullptr;
};

struct NoPlan {};

// The entries of a selection, sorted by segment.
struct SortPlan {
  uint64_t* keys = nullptr;
  uint64_t* spare = nullptr;
};

MaskRanks plan_jagged(const Context& context, const OffsetsProblem& problem, Arena& arena);
Partials plan_jagged(const Context& context, const JaggedJaggedProblem& problem, Arena& arena);
NoPlan plan_jagged(const Context& context, const JaggedDenseProblem& problem, Arena& arena);
BlockStartsPlan plan_jagged(const Context& context, const PairwiseProblem& problem, Arena& arena);
BlockStartsPlan plan_jagged(const Context& context, const SquareJaggedProblem& problem, Arena& arena);
Partials plan_jagged(const Context& context, const ColumnProblem& problem, Arena& arena);
MaskRanks plan_jagged(const Context& context, const ElementwiseProblem& problem, Arena& arena);
ScanPlan plan_jagged(const Context& context, const SelectProblem& problem, Arena& arena);
SortPlan plan_jagged(const Context& context, const SelectBackwardProblem& problem, Arena& arena);
NoPlan plan_jagged(const Context& context, const JoinProblem& problem, Arena& arena);

void jagged(const Launch& launch, const OffsetsProblem& problem, const MaskRanks& plan);
void jagged(const Launch& launch, const JaggedJaggedProblem& problem, const Partials& plan);
void jagged(const Launch& launch, const JaggedDenseProblem& problem, const NoPlan& plan);
void jagged(const Launch& launch, const PairwiseProblem& problem, const BlockStartsPlan& plan);
void jagged(const Launch& launch, const SquareJaggedProblem& problem, const BlockStartsPlan& plan);
void jagged(const Launch& launch, const ColumnProblem& problem, const Partials& plan);
void jagged(const Launch& launch, const ElementwiseProblem& problem, const MaskRanks& plan);
void jagged(const Launch& launch, const SelectProblem& problem, const ScanPlan& plan);
void jagged(const Launch& launch, const SelectBackwardProblem& problem, const SortPlan& plan);
void jagged(const Launch& launch, const JoinProblem& problem, const NoPlan& plan);

}  // namespace serrate::cuda
