#include "ops/attention/hstu.hpp"

#include <cmath>

#include "core/require.hpp"

namespace serrate {
namespace {

const Tensor& require_packed(const Tensor& rows) { return rows.require_rank(3, 3, "[tokens, heads, dim]"); }

const Tensor& require_heads(const Tensor& rows) {
  require_supported(require_packed(rows).size(2) <= kMaxHstuHeadDim, "{} has head size {}; HSTU's limit is {}",
                    rows.name(), rows.size(2), kMaxHstuHeadDim);
  return rows;
}

// A size beyond the longest sequence means the same as any other such.
int32_t size_option(int64_t size, const char* name, int32_t for_zero) {
  require(size >= 0, "{} is {}; it must not be negative", name, size);
  return size == 0 ? for_zero : static_cast<int32_t>(lesser<int64_t>(size, kMaxSequenceLength));
}

TokenCounts check_counts(const Tensor& each, int64_t common, const char* common_name, int64_t batch) {
  require(common >= 0 && common <= kMaxSequenceLength, "{} is {}; it must be 0 to 2^29", common_name, common);
  if (!each) return {{}, static_cast<int32_t>(common)};
  require(common == 0, "{} and {} are both given; give a count for each sequence or one for all", each.name(),
          common_name);
  return {index_array(each.require_shape({batch}, "[batch]"))};
}

void check_time_bias(AttentionProblem& problem, const Tensor& table, const Tensor& key_times,
                     const Tensor& query_times) {
  if (!table) {
    require(!key_times && !query_times, "{} is given without time_bias", (key_times ? key_times : query_times).name());
    return;
  }
  HstuTerms& hstu = problem.hstu;
  hstu.time_bias = table_per_head(table.require_dtype({problem.dtype, DType::kFloat32}), problem.heads);
  require(table.size(-1) > 0, "time_bias has no buckets; it needs at least 1");
  hstu.last_bucket = static_cast<int32_t>(lesser<int64_t>(table.size(-1), kTimeBuckets) - 1);
  require(static_cast<bool>(key_times), "time_bias is given without timestamps");
  hstu.key_times = index_array(key_times.require_shape({problem.key_side.rows}, "[kv_tokens]"));
  if (query_times) hstu.query_times = index_array(query_times.require_shape({problem.query_side.rows}, "[tokens]"));
}

// What both passes share. `result` is out or its gradient.
template <class Args>
AttentionProblem check_either(Operands& operands, const Args& args, const Tensor& result) {
  const Tensor q = require_heads({args.q, "q"});
  q.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  const Tensor k = require_packed({args.k, "k"}).require_dtype({q.dtype()});
  require(Tensor(args.kv_offsets, "kv_offsets") || k.size(0) == q.size(0),
          "q has {} rows and k {}, but kv_offsets is not given; cached queries need it", q.size(0), k.size(0));
  require_heads({args.v, "v"});
  serrate_attention_args rows{};
  rows.q = args.q;
  rows.k = args.k;
  rows.v = args.v;
  rows.q_offsets = args.q_offsets;
  rows.kv_offsets = args.kv_offsets;
  AttentionProblem problem = check_attention_rows(operands, rows, result);

  constexpr double kLargest = 1e18;  // Kernels multiply the two.
  require(args.scale != 0, "scale is 0 or absent; it has no default, and is usually 1 / the model's longest length");
  require(std::abs(args.scale) <= kLargest, "scale is {}; it must be finite and within 1e18 of zero", args.scale);
  require(std::abs(args.alpha) <= kLargest, "alpha is {}; it must be finite and within 1e18 of zero", args.alpha);
  problem.scale =
      static_cast<float>(args.alpha == 0 ? 1 / std::sqrt(static_cast<double>(problem.head_dim)) : args.alpha);
  problem.allow_tf32 = args.allow_tf32 != 0;

  HstuTerms& hstu = problem.hstu;
  hstu.out_scale = static_cast<float>(args.scale);
  hstu.contexts =
      check_counts(operands.input(args.contexts, "contexts"), args.context_count, "context_count", problem.batch);
  hstu.targets =
      check_counts(operands.input(args.targets, "targets"), args.target_count, "target_count", problem.batch);
  hstu.group_size = size_option(args.target_group_size, "target_group_size", 1);
  hstu.window = size_option(args.window, "window", kNoWindow);
  hstu.full_rows = size_option(args.full_attention_rows, "full_attention_rows", 0);
  check_relative_bias(problem, operands.input(args.position_bias, "position_bias"));
  check_time_bias(problem, operands.input(args.time_bias, "time_bias"), operands.input(args.timestamps, "timestamps"),
                  operands.input(args.q_timestamps, "q_timestamps"));
  return problem;
}

}  // namespace

AttentionProblem check_hstu(Operands& operands, const serrate_hstu_attention_args& args) {
  operands.report_to(kHstuTag, args.status);
  return check_either(operands, args, operands.output(args.out, "out"));
}

AttentionBackwardProblem check_hstu_backward(Operands& operands, const serrate_hstu_attention_backward_args& args) {
  operands.report_to(kHstuBackwardTag, args.status);
  AttentionBackwardProblem problem;
  problem.forward = check_either(operands, args, operands.input(args.grad_out, "grad_out"));
  problem.grad_out = std::exchange(problem.forward.out, {});
  problem.grad_q = check_rows_gradient(operands.output(args.grad_q, "grad_q"), {args.q, "q"});
  problem.grad_k = check_rows_gradient(operands.output(args.grad_k, "grad_k"), {args.k, "k"});
  problem.grad_v = check_rows_gradient(operands.output(args.grad_v, "grad_v"), {args.v, "v"});
  problem.grad_relative_bias = check_term_gradient(operands.output(args.grad_position_bias, "grad_position_bias"),
                                                   {args.position_bias, "position_bias"});
  problem.grad_time_bias =
      check_term_gradient(operands.output(args.grad_time_bias, "grad_time_bias"), {args.time_bias, "time_bias"});
  problem.deterministic = args.deterministic != 0;
  return problem;
}

Outputs outputs_of(const serrate_hstu_attention_args& args) {
  const Tensor q = require_packed(shape_only(args.q, "q"));
  return {{"out", OutputShape(q).with_size(-1, require_packed(shape_only(args.v, "v")).size(-1))}};
}

Outputs outputs_of(const serrate_hstu_attention_backward_args& args) {
  return {{"grad_q", like(args.q, "q")},
          {"grad_k", like(args.k, "k")},
          {"grad_v", like(args.v, "v")},
          {"grad_position_bias", like_optional(args.position_bias, "position_bias").as(DType::kFloat32)},
          {"grad_time_bias", like_optional(args.time_bias, "time_bias").as(DType::kFloat32)}};
}

}  // namespace serrate
