#include "ops/attention/backward.hpp"

#include "core/layout_error.hpp"

namespace serrate {
namespace {

serrate_attention_args forward_args(const serrate_attention_backward_args& args) {
  serrate_attention_args forward = score_fields_of(args);
  forward.q = args.q;
  forward.k = args.k;
  forward.v = args.v;
  forward.out = args.out;
  forward.lse = args.lse;
  forward.q_offsets = args.q_offsets;
  forward.kv_offsets = args.kv_offsets;
  forward.q_lengths = args.q_lengths;
  forward.kv_lengths = args.kv_lengths;
  forward.align = args.align;
  forward.dropout_state = args.dropout_state;
  forward.dropout_rate = args.dropout_rate;
  forward.dropout_seed = args.dropout_seed;
  forward.dropout_offset = args.dropout_offset;
  forward.dropout_mode = args.dropout_mode;
  forward.dropout_inference = args.dropout_inference;
  return forward;
}

}  // namespace

void require_gradient_of(const Tensor& gradient, const Tensor& value) {
  require(static_cast<bool>(value), "{} is given without {}", gradient.name(), value.name());
  require(OutputShape(value).fits(gradient), "{} has shape {}; it must have the shape of {}, which is {}",
          gradient.name(), gradient.shape_text(), value.name(), value.shape_text());
}

HeadRows check_rows_gradient(const Tensor& gradient, const Tensor& value) {
  require_gradient_of(gradient.require_dtype({value.dtype()}), value);
  return head_rows(gradient);
}

TermGradient check_term_gradient(const Tensor& gradient, const Tensor& term) {
  if (!gradient) return {};
  require(term.dtype() != DType::kBool, "{} is given, but {} is bool, which has no gradient", gradient.name(),
          term.name());
  require_gradient_of(gradient.require_dtype({DType::kFloat32}), term);
  require_layout(gradient.is_contiguous(), gradient.name(), "has gaps or permuted axes; it must be contiguous");
  return {.data = static_cast<float*>(gradient.data()),
          .elements = gradient.elements(),
          .head_stride = gradient.rank() > 1 ? gradient.stride(-2) : 0,
          .column_stride = gradient.stride(-1)};
}

TermGradient check_bias_gradient(const Tensor& gradient, const Tensor& bias) {
  TermGradient result = check_term_gradient(gradient, bias);
  result.row_stride = result.head_stride;
  result.head_stride = gradient.rank() > 2 ? gradient.stride(-3) : 0;
  result.batch_stride = gradient.rank() > 3 ? gradient.stride(-4) : 0;
  return result;
}

AttentionBackwardProblem check_attention_backward(Operands& operands, const serrate_attention_backward_args& args) {
  operands.report_to(kAttentionBackwardTag, args.status);
  AttentionBackwardProblem problem;
  problem.forward = check_finished_attention(operands, forward_args(args));
  Tensor(args.lse, "lse").require_present();
  problem.grad_out = check_rows_gradient(operands.input(args.grad_out, "grad_out"), {args.out, "out"});
  problem.grad_q = check_rows_gradient(operands.output(args.grad_q, "grad_q"), {args.q, "q"});
  problem.grad_k = check_rows_gradient(operands.output(args.grad_k, "grad_k"), {args.k, "k"});
  problem.grad_v = check_rows_gradient(operands.output(args.grad_v, "grad_v"), {args.v, "v"});
  check_optional_gradients(problem, operands, args, {args.q, "q"});
  return problem;
}

Outputs outputs_of(const serrate_attention_backward_args& args) {
  return with_term_gradients(
      {{"grad_q", like(args.q, "q")}, {"grad_k", like(args.k, "k")}, {"grad_v", like(args.v, "v")}}, args);
}

AttentionBackwardPlan plan(const Context& context, const AttentionBackwardProblem& problem, Arena& arena) {
  SERRATE_IF_CUDA (context) return {{}, cuda::plan_attention_backward(context, problem, arena)};
  return {cpu::plan_attention_backward(context, problem, arena), {}};
}

void run(const Launch& launch, const AttentionBackwardProblem& problem, const AttentionBackwardPlan& plan) {
  SERRATE_IF_CUDA (launch.context) return cuda::attention_backward(launch, problem, plan.cuda);
  cpu::attention_backward(launch, problem, plan.cpu);
}

}  // namespace serrate
