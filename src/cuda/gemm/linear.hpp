#pragma once

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/problems/linear.hpp"

namespace serrate::cuda {

struct Choice;

// Every choice of algorithm fits in this, so tuning changes no workspace query.
inline constexpr int64_t kCublasLtWorkspaceBytes = int64_t{32} << 20;

struct LinearPlan {
  void* cublaslt_workspace = nullptr;
  void* packed_x = nullptr;  // Null for an operand that is read where it lies.
  void* packed_weight = nullptr;
  int64_t* totals = nullptr;  // Of a product that may overflow: [the rows of a launch, columns].
};

LinearPlan plan_linear(const Context& context, const LinearProblem& problem, Arena& arena);
// Takes the context's tuned choice, if it has one that can do this call.
void linear(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan);
// For the tuner. Returns false, with the output unwritten, if the choice cannot do this call.
bool try_linear(const Launch& launch, const LinearProblem& problem, const LinearPlan& plan, const Choice& choice);
// The problem that the product's kernel sees, once its operands are packed.
LinearProblem after_packing(const LinearProblem& problem, const LinearPlan& plan);

void quantize_rows(const Launch& launch, const QuantizeProblem& problem);
void dequantize_rows(const Launch& launch, const DequantizeProblem& problem);

}  // namespace serrate::cuda
