// What the blocks' forward and backward passes are both made of.
#pragma once

#include "ops/blocks/forward.hpp"

namespace serrate {

// The steps that are no operation of their own.
float* plan(const Context& context, const ColumnSumProblem& problem, Arena& arena);
void run(const Launch& launch, const InnerProblem& problem, NoPlan);
void run(const Launch& launch, const ZeroPaddingProblem& problem, NoPlan);
void run(const Launch& launch, const ColumnSumProblem& problem, float* partial_sums);

// Steps run one after another, so their own workspaces share the memory that follows the arrays between them.
class Planner {
 public:
  Planner(const Context& context, Arena& arena) : context_(context), arena_(arena), start_(arena) {}

  template <class Problem>
  auto step(const Problem& problem) {
    Arena own = start_;
    const auto carved = plan(context_, problem, own);
    if (own.bytes_needed() > arena_.bytes_needed()) arena_ = own;
    return Step<Problem, std::remove_const_t<decltype(carved)>>{problem, carved};
  }

 private:
  const Context& context_;
  Arena& arena_;
  Arena start_;
};

// A dense array with a row for each of the block's.
StridedRows take_rows(Arena& arena, const NormProblem& block, int64_t width);

// A norm problem that only adds: sum = residual + dropout(x).
NormProblem addition(const NormProblem& block, const StridedRows& x, const StridedRows& sum,
                     const StridedRows& residual = {}, const Dropout& dropout = {});

LinearProblem between(LinearProblem problem, const StridedRows& x, const StridedRows& out);

// Points q, k and v at their parts of each row of `qkv`.
void split_heads(const AttentionProblem& attention, const StridedRows& qkv, HeadRows& q, HeadRows& k, HeadRows& v);

}  // namespace serrate
