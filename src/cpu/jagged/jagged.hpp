// The jagged operations. Each has a file in jagged/.
#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/jagged.hpp"
#include "cpu/jagged/parts.hpp"
#include "cpu/threads/parallel.hpp"

namespace serrate::cpu {

struct OffsetsPlan {};

struct ProductPlan {
  Parts parts;
  PerThread<float> scratch;
  int64_t* block_starts = nullptr;  // With a square-jagged side.
};

// For sums down the rows, where each part of a long segment leaves its share in a slot.
struct SummingPlan {
  Parts parts;
  char* slots = nullptr;
  PerThread<float> scratch{};
};

// The entries that take each segment, as linked lists.
struct SelectBackwardPlan {
  Parts parts;
  int32_t* first_entries = nullptr;
  int32_t* next_entries = nullptr;
};

OffsetsPlan plan_jagged(const Context& context, const OffsetsProblem& problem, Arena& arena);
SummingPlan plan_jagged(const Context& context, const JaggedJaggedProblem& problem, Arena& arena);
ProductPlan plan_jagged(const Context& context, const JaggedDenseProblem& problem, Arena& arena);
ProductPlan plan_jagged(const Context& context, const PairwiseProblem& problem, Arena& arena);
ProductPlan plan_jagged(const Context& context, const SquareJaggedProblem& problem, Arena& arena);
SummingPlan plan_jagged(const Context& context, const ColumnProblem& problem, Arena& arena);
Parts plan_jagged(const Context& context, const ElementwiseProblem& problem, Arena& arena);
Parts plan_jagged(const Context& context, const SelectProblem& problem, Arena& arena);
SelectBackwardPlan plan_jagged(const Context& context, const SelectBackwardProblem& problem, Arena& arena);
Parts plan_jagged(const Context& context, const JoinProblem& problem, Arena& arena);

void jagged(const Launch& launch, const OffsetsProblem& problem, const OffsetsPlan& plan);
void jagged(const Launch& launch, const JaggedJaggedProblem& problem, const SummingPlan& plan);
void jagged(const Launch& launch, const JaggedDenseProblem& problem, const ProductPlan& plan);
void jagged(const Launch& launch, const PairwiseProblem& problem, const ProductPlan& plan);
void jagged(const Launch& launch, const SquareJaggedProblem& problem, const ProductPlan& plan);
void jagged(const Launch& launch, const ColumnProblem& problem, const SummingPlan& plan);
void jagged(const Launch& launch, const ElementwiseProblem& problem, const Parts& parts);
void jagged(const Launch& launch, const SelectProblem& problem, const Parts& parts);
void jagged(const Launch& launch, const SelectBackwardProblem& problem, const SelectBackwardPlan& plan);
void jagged(const Launch& launch, const JoinProblem& problem, const Parts& parts);

}  // namespace serrate::cpu
