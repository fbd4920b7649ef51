// The fused blocks: sequences of the other operations' problems, joined by arrays in the workspace.
#pragma once

#include <optional>

#include "core/problems/blocks.hpp"
#include "ops/attention/forward.hpp"
#include "ops/attention/serving.hpp"
#include "ops/linear/linear.hpp"
#include "ops/norm/norm.hpp"
#include "serrate/blocks.h"

namespace serrate {

// What surrounds a block's own work: the norm and the residual.
struct BlockFrame {
  NormProblem norm;  // From the block's x to its out.
  Dropout dropout;   // Of the result of its own work.
  bool is_pre_norm = false;
  bool adds_residual = true;
};

// Operands that lie in the workspace have no address until the problem is planned.
struct FusedAttentionProblem {
  BlockFrame frame;
  LinearProblem qkv;
  std::optional<AppendProblem> append;  // With a cache, or to rotate q and k in place.
  bool has_cache = false;
  AttentionProblem attention;
  LinearProblem projection;
};

struct FusedFeedforwardProblem {
  BlockFrame frame;
  LinearProblem up, gate, down;
  Dropout dropout;  // Of the input of `down`.
  bool is_gated = false;
};

FusedAttentionProblem check_fused_attention(Operands& operands, const serrate_fused_attention_args& args);
FusedFeedforwardProblem check_fused_feedforward(Operands& operands, const serrate_fused_feedforward_args& args);

// A problem with all its addresses, and its share of the workspace.
template <class Problem, class Plan>
struct Step {
  Problem problem;
  Plan plan;
};

using NormStep = Step<NormProblem, NormPlan>;
using LinearStep = Step<LinearProblem, LinearPlan>;

struct FusedAttentionPlan {
  NormStep before, after;
  LinearStep qkv, projection;
  std::optional<Step<AppendProblem, AppendPlan>> append;
  Step<AttentionProblem, AttentionPlan> attention;
  CommitProblem commit;  // With a cache.
};

struct FusedFeedforwardPlan {
  NormStep before, after;
  LinearStep up, gate, down;
  InnerProblem inner;
};

FusedAttentionPlan plan(const Context& context, const FusedAttentionProblem& problem, Arena& arena);
void run(const Launch& launch, const FusedAttentionProblem& problem, const FusedAttentionPlan& plan);

FusedFeedforwardPlan plan(const Context& context, const FusedFeedforwardProblem& problem, Arena& arena);
void run(const Launch& launch, const FusedFeedforwardProblem& problem, const FusedFeedforwardPlan& plan);

}  // namespace serrate
