#pragma once

#include "core/problems/attention_backward.hpp"
#include "cpu/attention/backward.hpp"
#include "cuda/attention/backward/backward.hpp"
#include "ops/attention/forward.hpp"
#include "serrate/attention_backward.h"

namespace serrate {

AttentionBackwardProblem check_attention_backward(Operands& operands, const serrate_attention_backward_args& args);
Outputs outputs_of(const serrate_attention_backward_args& args);

// The terms and options of the scores, from the struct of the backward pass or of the block, which leave their checks
// to attention. Every other field is zero.
template <class Args>
serrate_attention_args score_fields_of(const Args& args) {
  serrate_attention_args attention{};
  attention.bias = args.bias;
  attention.block_bias = args.block_bias;
  attention.relative_bias = args.relative_bias;
  attention.alibi_slopes = args.alibi_slopes;
  attention.sinks = args.sinks;
  attention.scale = args.scale;
  attention.softcap = args.softcap;
  attention.left_span = args.left_span;
  attention.right_span = args.right_span;
  attention.causal = args.causal;
  attention.allow_tf32 = args.allow_tf32;
  return attention;
}

// `value` must be present, and `gradient` have its shape.
void require_gradient_of(const Tensor& gradient, const Tensor& value);
HeadRows check_rows_gradient(const Tensor& gradient, const Tensor& value);

// The optional gradient of a table of [heads, entries], and of a bias of [batch, heads, queries, keys].
TermGradient check_term_gradient(const Tensor& gradient, const Tensor& term);
TermGradient check_bias_gradient(const Tensor& gradient, const Tensor& bias);

// For an arguments struct with these fields of serrate_attention_backward_args.
template <class Args>
void check_optional_gradients(AttentionBackwardProblem& problem, Operands& operands, const Args& args,
                              const Tensor& q) {
  problem.grad_lse = check_lse(operands.input(args.grad_lse, "grad_lse"), q);
  problem.grad_bias = check_bias_gradient(operands.output(args.grad_bias, "grad_bias"), {args.bias, "bias"});
  problem.grad_block_bias =
      check_term_gradient(operands.output(args.grad_block_bias, "grad_block_bias"), {args.block_bias, "block_bias"});
  problem.grad_relative_bias = check_term_gradient(operands.output(args.grad_relative_bias, "grad_relative_bias"),
                                                   {args.relative_bias, "relative_bias"});
  problem.grad_sinks = check_term_gradient(operands.output(args.grad_sinks, "grad_sinks"), {args.sinks, "sinks"});
  std::swap(problem.grad_sinks.head_stride, problem.grad_sinks.column_stride);
  problem.deterministic = args.deterministic != 0;
}

// Adds the outputs among those fields.
template <class Args>
Outputs with_term_gradients(Outputs outputs, const Args& args) {
  outputs.insert(outputs.end(),
                 {{"grad_bias", like_optional(args.bias, "bias").as(DType::kFloat32)},
                  {"grad_block_bias", like_optional(args.block_bias, "block_bias").as(DType::kFloat32)},
                  {"grad_relative_bias", like_optional(args.relative_bias, "relative_bias").as(DType::kFloat32)},
                  {"grad_sinks", like_optional(args.sinks, "sinks").as(DType::kFloat32)}});
  return outputs;
}

using AttentionBackwardPlan = BackEndPlan<cpu::AttentionBackwardPlan, cuda::AttentionBackwardPlan>;

AttentionBackwardPlan plan(const Context& context, const AttentionBackwardProblem& problem, Arena& arena);
void run(const Launch& launch, const AttentionBackwardProblem& problem, const AttentionBackwardPlan& plan);

}  // namespace serrate
