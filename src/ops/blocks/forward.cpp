#include "ops/blocks/forward.hpp"

#include "ops/blocks/steps.hpp"

namespace serrate {
namespace {

// A product reads evenly spaced rows, so other rows are first copied to `hidden`, as normalised ones are.
bool stages_input(const BlockFrame& frame) { return frame.is_pre_norm || frame.norm.x.fold_count > 0; }

NormProblem before(const BlockFrame& frame, const StridedRows& hidden) {
  NormProblem problem = frame.norm;
  problem.out = hidden;
  return frame.is_pre_norm ? problem : addition(problem, problem.x, hidden);
}

NormProblem after(const BlockFrame& frame, const StridedRows& hidden) {
  NormProblem problem = frame.norm;
  if (frame.adds_residual) problem.residual = problem.x;
  problem.x = hidden;
  problem.dropout = frame.dropout;
  return frame.is_pre_norm ? addition(problem, hidden, problem.out, problem.residual, problem.dropout) : problem;
}

template <class... Steps>
void run_steps(const Launch& launch, const Steps&... steps) {
  (run(launch, steps.problem, steps.plan), ...);
}

}  // namespace

FusedAttentionPlan plan(const Context& context, const FusedAttentionProblem& problem, Arena& arena) {
  const BlockFrame& frame = problem.frame;
  const StridedRows hidden = take_rows(arena, frame.norm, frame.norm.width);
  const StridedRows qkv = take_rows(arena, frame.norm, problem.qkv.columns);
  const StridedRows mixed = take_rows(arena, frame.norm, problem.projection.depth);
  AttentionProblem attention = problem.attention;
  std::optional<AppendProblem> append = problem.append;
  CommitProblem commit;
  if (problem.has_cache) {
    split_heads(attention, qkv, attention.q, append->routes[1].from, append->routes[2].from);
    attention.key_side.lengths.data = append->ends = arena.take<int32_t>(attention.batch);
    commit = put_off_lengths(*append, arena);
  } else {
    split_heads(attention, qkv, attention.q, attention.k, attention.v);
  }
  if (append) append->routes[0].from.data = append->routes[0].to.data = attention.q.data;
  attention.out.data = mixed.data;
  Planner planner(context, arena);
  return {.before = planner.step(before(frame, hidden)),
          .after = planner.step(after(frame, hidden)),
          .qkv = planner.step(between(problem.qkv, stages_input(frame) ? hidden : frame.norm.x, qkv)),
          .projection = planner.step(between(problem.projection, mixed, hidden)),
          .append = append ? std::optional(planner.step(*append)) : std::nullopt,
          .attention = planner.step(attention),
          .commit = commit};
}

void run(const Launch& launch, const FusedAttentionProblem& problem, const FusedAttentionPlan& plan) {
  const NormProblem& block = problem.frame.norm;
  if (stages_input(problem.frame)) run_steps(launch, plan.before);
  run_steps(launch, plan.qkv);
  const bool commits = static_cast<bool>(plan.commit.new_lengths);
  const Launch checking = commits ? holding_faults(launch, plan.commit) : launch;
  if (plan.append) run_steps(checking, *plan.append);
  run_steps(checking, plan.attention);
  run_steps(launch, plan.projection, plan.after);
  const AttentionProblem& attention = problem.attention;
  run(launch, ZeroPaddingProblem{attention.query_side, attention.batch, block.rows, block.width, block.out}, {});
  if (commits) run(launch, plan.commit);
}

FusedFeedforwardPlan plan(const Context& context, const FusedFeedforwardProblem& problem, Arena& arena) {
  const BlockFrame& frame = problem.frame;
  const StridedRows hidden = take_rows(arena, frame.norm, frame.norm.width);
  const StridedRows inner = take_rows(arena, frame.norm, problem.up.columns);
  const StridedRows gates = take_rows(arena, frame.norm, problem.gate.columns);
  const StridedRows& input = stages_input(frame) ? hidden : frame.norm.x;
  Planner planner(context, arena);
  return {.before = planner.step(before(frame, hidden)),
          .after = planner.step(after(frame, hidden)),
          .up = planner.step(between(problem.up, input, inner)),
          .gate = planner.step(between(problem.gate, input, gates)),
          .down = planner.step(between(problem.down, inner, hidden)),
          // The products have applied the activation.
          .inner = {.dtype = inner.dtype,
                    .count = frame.norm.rows * problem.up.columns,
                    .dropout = problem.dropout,
                    .values = inner.data,
                    .factors = problem.is_gated ? gates.data : nullptr,
                    .result = inner.data}};
}

void run(const Launch& launch, const FusedFeedforwardProblem& problem, const FusedFeedforwardPlan& plan) {
  if (stages_input(problem.frame)) run_steps(launch, plan.before);
  run_steps(launch, plan.up);
  if (problem.is_gated) run_steps(launch, plan.gate);
  if (problem.is_gated || problem.dropout) run(launch, plan.inner, {});
  run_steps(launch, plan.down, plan.after);
}

}  // namespace serrate
