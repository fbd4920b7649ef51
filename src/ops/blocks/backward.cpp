// A block's backward pass first repeats as much of the forward pass as it needs, so nothing is saved but x.
#include "ops/blocks/backward.hpp"

#include <cfloat>
#include <utility>

#include "ops/blocks/steps.hpp"

namespace serrate {
namespace {

StridedRows take_statistic(Arena& arena, const NormProblem& block) {
  return {arena.take<float>(block.rows), 1, DType::kFloat32};
}

// Plans the steps around a block's own work, and those of its products. Construct it after all other arrays are taken.
class BackwardSteps {
 public:
  // `padding` says which rows belong to no sequence. They are cleared, or a NaN there would reach every weight.
  BackwardSteps(const Context& context, Arena& arena, const BlockFrame& frame, const FrameGradients& gradients,
                ZeroPaddingProblem padding)
      : frame_(frame),
        block_(frame.norm),
        gradients_(gradients),
        x_(take_rows(arena, block_, block_.width)),
        grad_(take_rows(arena, block_, block_.width)),
        result_(take_rows(arena, block_, block_.width)),
        hidden_(take_rows(arena, block_, block_.width)),
        mean_(take_statistic(arena, block_)),
        variance_(take_statistic(arena, block_)),
        planner_(context, arena) {
    add(addition(block_, block_.x, x_));
    add(addition(block_, gradients.grad_out, grad_));
    for (const StridedRows& rows : {x_, grad_}) {
      padding.out = rows;
      add(padding);
    }
    if (frame.is_pre_norm) add(saving_statistics(x_, hidden_));
  }

  template <class Problem>
  void add(const Problem& problem) {
    plan_.emplace_back([step = planner_.step(problem)](const Launch& launch) { run(launch, step.problem, step.plan); });
  }

  // What the block's first products read.
  const StridedRows& input() const { return frame_.is_pre_norm ? hidden_ : x_; }

  // Goes back through the norm or the sum, and the last product. `inner` is that product's input.
  void leave_through(const LinearProblem& product, const ProductGradients& wanted, const StridedRows& inner,
                     const StridedRows& grad_inner) {
    const bool moves = !frame_.is_pre_norm || frame_.dropout;
    const StridedRows& grad_result = moves ? result_ : grad_;
    if (!frame_.is_pre_norm) {
      add(between(product, inner, result_));
      NormProblem norm = saving_statistics(result_, result_);
      norm.sum = hidden_;
      norm.dropout = frame_.dropout;
      if (frame_.adds_residual) norm.residual = x_;
      add(norm);
      // It writes over grad_out, and then the two arrays trade names.
      NormBackwardProblem backward = norm_backward(hidden_, grad_, grad_);
      backward.dropout = frame_.dropout;
      if (frame_.adds_residual) backward.grad_residual = result_;
      add(backward);
      std::swap(grad_, result_);
    } else if (moves) {
      add(addition(block_, grad_, result_, {}, frame_.dropout));
    }
    differentiate(product, wanted, inner, grad_result);
    add(transposed(product, grad_result, grad_inner));
  }

  // The gradients of a product's weight and bias.
  void differentiate(const LinearProblem& product, const ProductGradients& wanted, const StridedRows& x,
                     const StridedRows& grad_out) {
    add(ColumnSumProblem{block_.dtype, block_.rows, product.columns, grad_out.data, wanted.bias});
    if (!wanted.has_weight) return;
    const StridedRows& left = wanted.is_in_out ? x : grad_out;
    const StridedRows& right = wanted.is_in_out ? grad_out : x;
    LinearProblem problem = plain(product);
    problem.rows = left.stride;
    problem.depth = block_.rows;
    problem.columns = right.stride;
    problem.x = {left.data, 1, left.stride};
    problem.weight = {right.data, 1, right.stride};
    problem.out = wanted.weight;
    add(problem);
  }

  // Goes back through a first product, after differentiate(). A second call adds to the gradient of the input.
  void enter_through(const LinearProblem& product, const StridedRows& grad_out) {
    add(transposed(product, grad_out, has_grad_input_ ? hidden_ : result_));
    if (has_grad_input_) add(addition(block_, hidden_, result_, result_));
    has_grad_input_ = true;
  }

  BlockBackwardPlan finish() {
    const StridedRows residual = frame_.adds_residual ? grad_ : StridedRows{};
    if (frame_.is_pre_norm) {
      NormBackwardProblem backward = norm_backward(x_, result_, block_.out);
      backward.grad_sum = residual;
      add(backward);
    } else {
      add(addition(block_, result_, block_.out, residual));
    }
    return std::move(plan_);
  }

 private:
  static LinearProblem plain(LinearProblem product) {
    product.bias = {};
    product.activation = Activation::kNone;
    return product;
  }

  static LinearProblem transposed(const LinearProblem& product, const StridedRows& grad_out,
                                  const StridedRows& grad_x) {
    LinearProblem problem = between(plain(product), grad_out, grad_x);
    std::swap(problem.depth, problem.columns);
    std::swap(problem.weight.row_stride, problem.weight.column_stride);
    return problem;
  }

  NormProblem saving_statistics(const StridedRows& x, const StridedRows& out) const {
    NormProblem problem = block_;
    problem.epsilon = greater<double>(problem.epsilon, FLT_MIN);  // A cleared row must stay finite.
    problem.x = x;
    problem.out = out;
    problem.mean = mean_;
    problem.variance = variance_;
    return problem;
  }

  NormBackwardProblem norm_backward(const StridedRows& x, const StridedRows& grad_out,
                                    const StridedRows& grad_x) const {
    NormBackwardProblem problem;
    static_cast<NormRows&>(problem) = saving_statistics(x, {});
    problem.grad_out = grad_out;
    problem.grad_x = grad_x;
    problem.grad_scale = gradients_.norm_scale;
    problem.grad_bias = gradients_.norm_bias;
    return problem;
  }

  const BlockFrame& frame_;
  const NormProblem& block_;
  const FrameGradients& gradients_;
  StridedRows x_;
  StridedRows grad_;    // Of the block's out, and after leave_through() of its residual.
  StridedRows result_;  // That of f, then its gradient, and last the gradient of f's input.
  StridedRows hidden_;  // The pre-norm's result, or the post-norm's input.
  StridedRows mean_, variance_;
  Planner planner_;
  BlockBackwardPlan plan_;
  bool has_grad_input_ = false;
};

}  // namespace

BlockBackwardPlan plan(const Context& context, const FusedAttentionBackwardProblem& problem, Arena& arena) {
  const FusedAttentionProblem& forward = problem.forward;
  const NormProblem& block = forward.frame.norm;
  const StridedRows qkv = take_rows(arena, block, forward.qkv.columns);
  const StridedRows grad_qkv = take_rows(arena, block, forward.qkv.columns);
  const StridedRows mixed = take_rows(arena, block, forward.projection.depth);
  const StridedRows grad_mixed = take_rows(arena, block, forward.projection.depth);
  AttentionBackwardProblem backward = problem.attention;
  AttentionProblem& attention = backward.forward;
  attention = forward.attention;
  const int64_t tokens = attention.query_side.rows;
  attention.lse = {arena.take<float>(block.rows * attention.heads),
                   attention.query_side.is_packed ? 0 : attention.heads * tokens, 1, tokens};
  backward.grad_q = attention.q;
  backward.grad_k = attention.k;
  backward.grad_v = attention.v;
  backward.grad_out = attention.out;
  split_heads(attention, qkv, attention.q, attention.k, attention.v);
  split_heads(attention, grad_qkv, backward.grad_q, backward.grad_k, backward.grad_v);
  attention.out.data = mixed.data;
  backward.grad_out.data = grad_mixed.data;

  BackwardSteps steps(context, arena, forward.frame, problem.frame,
                      {attention.query_side, attention.batch, block.rows, block.width, {}});
  steps.add(between(forward.qkv, steps.input(), qkv));
  steps.add(attention);
  steps.leave_through(forward.projection, problem.projection, mixed, grad_mixed);
  steps.add(backward);
  steps.differentiate(forward.qkv, problem.qkv, steps.input(), grad_qkv);
  steps.enter_through(forward.qkv, grad_qkv);
  return steps.finish();
}

BlockBackwardPlan plan(const Context& context, const FusedFeedforwardBackwardProblem& problem, Arena& arena) {
  const FusedFeedforwardProblem& forward = problem.forward;
  const NormProblem& block = forward.frame.norm;
  const StridedRows values = take_rows(arena, block, forward.up.columns);
  const StridedRows factors = take_rows(arena, block, forward.gate.columns);
  const StridedRows inner = take_rows(arena, block, forward.up.columns);
  LinearProblem activated = forward.is_gated ? forward.gate : forward.up;
  InnerProblem middle{.dtype = block.dtype,
                      .count = block.rows * forward.up.columns,
                      .activation = std::exchange(activated.activation, Activation::kNone),
                      .dropout = forward.dropout,
                      .values = values.data,
                      .factors = forward.is_gated ? factors.data : nullptr,
                      .result = inner.data};

  BackwardSteps steps(context, arena, forward.frame, problem.frame, {});
  steps.add(between(activated, steps.input(), values));
  if (forward.is_gated) steps.add(between(forward.up, steps.input(), factors));
  steps.add(middle);
  steps.leave_through(forward.down, problem.down, inner, inner);
  middle.is_backward = true;
  steps.add(middle);
  steps.differentiate(activated, forward.is_gated ? problem.gate : problem.up, steps.input(), values);
  if (forward.is_gated) steps.differentiate(forward.up, problem.up, steps.input(), factors);
  steps.enter_through(activated, values);
  if (forward.is_gated) steps.enter_through(forward.up, factors);
  return steps.finish();
}

}  // namespace serrate
