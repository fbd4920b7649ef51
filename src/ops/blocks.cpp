#include "ops/blocks.hpp"

#include "cpu/elementwise.hpp"
#include "cuda/norm/elementwise.hpp"
#include "cuda/runtime/runtime.hpp"

namespace serrate {
namespace {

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

StridedRows take_rows(Arena& arena, const NormProblem& block, int64_t width) {
  int64_t bytes = 0;
  // The arena refuses a size this large by name.
  if (__builtin_mul_overflow(block.rows, width * size_of(block.dtype), &bytes)) bytes = INT64_MAX;
  return {arena.take<char>(bytes), width, block.dtype};
}

// A norm problem that only adds: sum = x + residual.
NormProblem addition(NormProblem problem, const StridedRows& sum) {
  problem.scale = problem.bias = {};
  problem.out = {};
  problem.sum = sum;
  return problem;
}

// A product reads evenly spaced rows, so other rows are first copied to `hidden`, as normalised ones are.
bool stages_input(const BlockFrame& frame) { return frame.is_pre_norm || frame.norm.x.fold_count > 0; }

NormProblem before(const BlockFrame& frame, const StridedRows& hidden) {
  NormProblem problem = frame.norm;
  problem.out = hidden;
  return frame.is_pre_norm ? problem : addition(problem, hidden);
}

NormProblem after(const BlockFrame& frame, const StridedRows& hidden) {
  NormProblem problem = frame.norm;
  if (frame.adds_residual) problem.residual = problem.x;
  problem.x = hidden;
  return frame.is_pre_norm ? addition(problem, frame.norm.out) : problem;
}

LinearProblem between(LinearProblem problem, const StridedRows& x, const StridedRows& out) {
  problem.x = {x.data, x.stride};
  problem.out = {out.data, out.stride};
  return problem;
}

template <class... Steps>
void run_steps(const Launch& launch, const Steps&... steps) {
  (run(launch, steps.problem, steps.plan), ...);
}

void zero_padding(const Launch& launch, const ZeroPaddingProblem& problem) {
  if (problem.rows == 0 || (!problem.side.offsets && !problem.side.lengths)) return;
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) return cuda::zero_padding(launch, problem);
  }
  cpu::zero_padding(launch, problem);
}

void apply_gate(const Launch& launch, const GateProblem& problem) {
  if (problem.count == 0) return;
  if constexpr (cuda::kBuilt) {
    if (launch.context.is_cuda()) return cuda::apply_gate(launch, problem);
  }
  cpu::apply_gate(launch, problem);
}

}  // namespace

FusedAttentionPlan plan(const Context& context, const FusedAttentionProblem& problem, Arena& arena) {
  const BlockFrame& frame = problem.frame;
  const StridedRows hidden = take_rows(arena, frame.norm, frame.norm.width);
  const StridedRows qkv = take_rows(arena, frame.norm, problem.qkv.columns);
  const StridedRows mixed = take_rows(arena, frame.norm, problem.projection.depth);
  AttentionProblem attention = problem.attention;
  if (auto* const first = static_cast<char*>(qkv.data)) {
    const int64_t head_bytes = int64_t{attention.head_dim} * size_of(attention.dtype);
    attention.q.data = first;
    attention.k.data = first + attention.heads * head_bytes;
    attention.v.data = first + (attention.heads + attention.kv_heads) * head_bytes;
  }
  attention.out.data = mixed.data;
  Planner planner(context, arena);
  return {.before = planner.step(before(frame, hidden)),
          .after = planner.step(after(frame, hidden)),
          .qkv = planner.step(between(problem.qkv, stages_input(frame) ? hidden : frame.norm.x, qkv)),
          .projection = planner.step(between(problem.projection, mixed, hidden)),
          .attention = planner.step(attention)};
}

void run(const Launch& launch, const FusedAttentionProblem& problem, const FusedAttentionPlan& plan) {
  const NormProblem& block = problem.frame.norm;
  if (stages_input(problem.frame)) run_steps(launch, plan.before);
  run_steps(launch, plan.qkv, plan.attention, plan.projection, plan.after);
  zero_padding(launch, {problem.attention.query_side, problem.attention.batch, block.rows, block.width, block.out});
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
          .down = planner.step(between(problem.down, inner, hidden))};
}

void run(const Launch& launch, const FusedFeedforwardProblem& problem, const FusedFeedforwardPlan& plan) {
  if (stages_input(problem.frame)) run_steps(launch, plan.before);
  run_steps(launch, plan.up);
  if (problem.is_gated) {
    const LinearProblem& up = plan.up.problem;
    run_steps(launch, plan.gate);
    apply_gate(launch, {up.dtype, up.rows * up.columns, up.out.data, plan.gate.problem.out.data});
  }
  run_steps(launch, plan.down, plan.after);
}

}  // namespace serrate
