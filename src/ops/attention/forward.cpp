#include "ops/attention/forward.hpp"

#include <cmath>
#include <tuple>
#include <utility>

#include "core/require.hpp"
#include "ops/common/dropout.hpp"

namespace serrate {
namespace {

OutputShape result_shape(const Tensor& q, const Tensor& v) {
  return OutputShape(q).as(q.dtype() == DType::kFloat8 ? DType::kBFloat16 : q.dtype()).with_size(-1, v.size(-1));
}

void check_heads(AttentionProblem& problem, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out) {
  require_head_axes(q.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat8}));
  const bool is_float8 = q.dtype() == DType::kFloat8;
  require_head_axes(is_float8 ? k.require_dtype({DType::kFloat8}) : k.require_dtype({q.dtype(), DType::kFloat8}));
  require_head_axes(v);
  problem.dtype =
      is_float8 ? out.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16}).dtype() : q.dtype();
  problem.head_dim = head_size(q);
  problem.value_dim = head_size(v);
  require(k.size(-1) == q.size(-1), "q has head size {} and k has {}; they must be equal", q.size(-1), k.size(-1));
  require(k.size(-2) > 0 && q.size(-2) > 0 && q.size(-2) % k.size(-2) == 0,
          "q has {} heads and k has {}; q's count must be a positive multiple of k's", q.size(-2), k.size(-2));
  problem.heads = head_count(q);
  problem.kv_heads = head_count(k);
  require_rows_like(v.require_dtype({k.dtype()}), k, problem.kv_heads, problem.value_dim);
  result_shape(q, v).require_of(out.require_dtype({problem.dtype}),
                                is_packed(q) ? "[tokens, heads, value_dim]" : "[batch, tokens, heads, value_dim]");
  problem.q = head_rows(q);
  problem.k = head_rows(k);
  problem.v = head_rows(v);
  problem.out = head_rows(out);
}

AttentionSide check_paged_side(const CacheTensors& cache, const Tensor& offsets, const Tensor& lengths, int64_t batch) {
  require(!offsets, "page_table and kv_offsets are both given; a paged cache takes kv_lengths");
  require(static_cast<bool>(lengths), "page_table is given without kv_lengths, which counts each sequence's keys");
  cache.page_table.require_shape({batch, cache.page_table.size(1)}, "[batch, columns]");
  return {{}, index_array(lengths.require_shape({batch}, "[batch]")), cache_capacity(cache), false};
}

void check_sequences(AttentionProblem& problem, Operands& operands, const serrate_attention_args& args, const Tensor& q,
                     const Tensor& k) {
  const Tensor& q_offsets = operands.input(args.q_offsets, "q_offsets");
  const Tensor& kv_offsets = operands.input(args.kv_offsets, "kv_offsets");
  const Tensor& q_lengths = operands.input(args.q_lengths, "q_lengths");
  const Tensor& kv_lengths = operands.input(args.kv_lengths, "kv_lengths");
  std::tie(problem.query_side, problem.batch) = check_side(q, q_offsets, q_lengths);
  const CacheTensors cache{k, operands.input(args.page_table, "page_table"), operands.input(args.k_scale, "k_scale"),
                           operands.input(args.v_scale, "v_scale")};
  problem.cache = check_cache_format(cache);
  problem.cache.has_float8_queries = q.dtype() == DType::kFloat8;
  problem.cache.q_scales = check_scales(operands.input(args.q_scale, "q_scale"), q);
  if (cache.page_table) {
    problem.key_side = check_paged_side(cache, kv_offsets, kv_lengths, problem.batch);
    return;
  }
  const bool shares_offsets = !kv_offsets && is_packed(k);
  const bool shares_lengths = !kv_lengths && q_lengths && !kv_offsets && q.rank() == k.rank();
  require(!shares_lengths || q.size(-3) == k.size(-3),
          "q_lengths is given without kv_lengths, and q has {} tokens where k has {}; give kv_lengths too", q.size(-3),
          k.size(-3));
  int64_t key_batch = 0;
  std::tie(problem.key_side, key_batch) =
      check_side(k, shares_offsets ? q_offsets : kv_offsets, shares_lengths ? q_lengths : kv_lengths);
  require(key_batch == problem.batch, "q has {} sequences and k has {}; the counts must be equal", problem.batch,
          key_batch);
}

// The stride of an axis, counted from the end, that is missing, of size 1 or of size `full`.
int64_t broadcast_stride(const Tensor& tensor, int axis, int64_t full, const char* axis_name) {
  if (-axis > tensor.rank()) return 0;
  require(tensor.size(axis) == 1 || tensor.size(axis) == full, "{} has size {} on its {} axis; it must be 1 or {}",
          tensor.name(), tensor.size(axis), axis_name, full);
  return tensor.stride(axis);
}

void check_bias(AttentionProblem& problem, const Tensor& bias) {
  if (!bias) return;
  bias.require_dtype({problem.dtype, DType::kFloat32, DType::kBool});
  bias.require_rank(1, 4, "a shape that broadcasts to [batch, heads, queries, keys]");
  const int64_t rows = bias.rank() > 1 ? bias.size(-2) : 1;
  problem.bias = {bias.data(),
                  bias.dtype(),
                  broadcast_stride(bias, -4, problem.batch, "batch"),
                  broadcast_stride(bias, -3, problem.heads, "heads"),
                  bias.rank() > 1 ? bias.stride(-2) : 0,
                  bias.stride(-1)};
  problem.bias_rows = rows == 1 ? kMaxSequenceLength : rows;
  problem.bias_columns = bias.size(-1) == 1 ? kMaxSequenceLength : bias.size(-1);
}

void check_score_terms(AttentionProblem& problem, Operands& operands, const serrate_attention_args& args) {
  if (const Tensor& blocks = operands.input(args.block_bias, "block_bias")) {
    blocks.require_dtype({problem.dtype, DType::kFloat32, DType::kBool});
    problem.block_bias = table_per_head(blocks, problem.heads);
    problem.block_bias_elements = blocks.size(-1);
  }
  check_relative_bias(problem, operands.input(args.relative_bias, "relative_bias"));
  if (const Tensor& slopes = operands.input(args.alibi_slopes, "alibi_slopes")) {
    slopes.require_dtype({DType::kFloat32}).require_rank(1, 2, "[heads] or [batch, heads]");
    problem.alibi_slopes = {slopes.data(), slopes.dtype(), broadcast_stride(slopes, -2, problem.batch, "batch"),
                            broadcast_stride(slopes, -1, problem.heads, "heads")};
  }
  if (const Tensor& sinks = operands.input(args.sinks, "sinks")) {
    sinks.require_dtype({DType::kFloat32, problem.dtype}).require_shape({problem.heads}, "[heads]");
    problem.sinks = {sinks.data(), sinks.dtype(), 0, sinks.stride(0)};
  }
}

int32_t window_of(int64_t span, const char* name) {
  require(span >= 0, "{} is {}; it must be 0 (no limit) or the window's size plus 1", name, span);
  return span == 0 || span > kNoWindow ? kNoWindow : static_cast<int32_t>(span - 1);
}

void check_options(AttentionProblem& problem, const serrate_attention_args& args) {
  // Kernels multiply these by log2(e) and divide one by the other.
  constexpr double kLargest = 1e18;
  require(std::abs(args.scale) <= kLargest, "scale is {}; it must be finite and within 1e18 of zero", args.scale);
  require(args.softcap == 0 || (args.softcap >= 1 / kLargest && args.softcap <= kLargest),
          "softcap is {}; it must be 0 (none) or from 1e-18 to 1e18", args.softcap);
  require(args.align == SERRATE_ALIGN_BOTTOM_RIGHT || args.align == SERRATE_ALIGN_TOP_LEFT,
          "align is {}; it must be SERRATE_ALIGN_BOTTOM_RIGHT or SERRATE_ALIGN_TOP_LEFT", args.align);
  problem.scale =
      static_cast<float>(args.scale == 0 ? 1 / std::sqrt(static_cast<double>(problem.head_dim)) : args.scale);
  problem.softcap = static_cast<float>(args.softcap);
  problem.window_left = window_of(args.left_span, "left_span");
  problem.window_right = window_of(args.right_span, "right_span");
  if (args.causal != 0) problem.window_right = 0;
  problem.align_top_left = args.align == SERRATE_ALIGN_TOP_LEFT;
  problem.batch_invariant = args.batch_invariant != 0;
  problem.allow_tf32 = args.allow_tf32 != 0;
}

AttentionProblem check_all(Operands& operands, const serrate_attention_args& args, const char* bias_name,
                           bool is_finished = false) {
  AttentionProblem problem;
  const Tensor& q = operands.input(args.q, "q");
  const Tensor& k = operands.input(args.k, "k");
  const Tensor& v = operands.input(args.v, "v");
  const auto result = [&](const serrate_tensor& raw, const char* name) -> const Tensor& {
    return is_finished ? operands.input(raw, name) : operands.output(raw, name);
  };
  check_heads(problem, q, k, v, result(args.out, "out"));
  problem.lse = check_lse(result(args.lse, "lse"), q);
  check_sequences(problem, operands, args, q, k);
  check_bias(problem, operands.input(args.bias, bias_name));
  check_score_terms(problem, operands, args);
  check_options(problem, args);
  set_dropout(problem, check_dropout(operands, args));
  return problem;
}

const Tensor& require_heads_first(const Tensor& tensor) {
  return tensor.require_rank(4, 4, "[batch, heads, tokens, dim]");
}

serrate_tensor with_tokens_before_heads(serrate_tensor raw, const char* name) {
  require_heads_first({raw, name});
  std::swap(raw.shape[1], raw.shape[2]);
  std::swap(raw.strides[1], raw.strides[2]);
  return raw;
}

serrate_tensor as_vector(serrate_tensor raw, const char* name) {
  const Tensor lengths(raw, name);
  if (lengths.require_rank(1, 2, "[batch] or [batch, 1]").rank() == 2) {
    lengths.require_shape({lengths.size(0), 1}, "[batch, 1]");
  }
  raw.rank = 1;
  return raw;
}

}  // namespace

ScoreTerm table_per_head(const Tensor& table, int32_t heads) {
  table.require_rank(1, 2, "[entries] or [heads, entries]");
  return {table.data(), table.dtype(), 0, broadcast_stride(table, -2, heads, "heads"), 0, table.stride(-1)};
}

void check_relative_bias(AttentionProblem& problem, const Tensor& table) {
  if (!table) return;
  problem.relative_bias = table_per_head(table.require_dtype({problem.dtype, DType::kFloat32}), problem.heads);
  require(table.size(-1) % 2 == 1, "{} has {} entries a head; it needs an odd count, for -R to R", table.name(),
          table.size(-1));
  require_supported(table.size(-1) / 2 <= kMaxSequenceLength, "{} has radius {}; the limit is 2^29", table.name(),
                    table.size(-1) / 2);
  problem.relative_radius = static_cast<int32_t>(table.size(-1) / 2);
}

AttentionProblem check_attention_rows(Operands& operands, const serrate_attention_args& args, const Tensor& out) {
  AttentionProblem problem;
  const Tensor& q = operands.input(args.q, "q");
  const Tensor& k = operands.input(args.k, "k");
  check_heads(problem, q, k, operands.input(args.v, "v"), out);
  check_sequences(problem, operands, args, q, k);
  return problem;
}

void set_dropout(AttentionProblem& problem, const Dropout& dropout) {
  require_supported(!dropout || !problem.cache, "dropout is for training; a paged or FP8 cache takes none");
  problem.dropout = dropout;
}

AttentionProblem check_attention(Operands& operands, const serrate_attention_args& args) {
  operands.report_to(kAttentionTag, args.status);
  return check_all(operands, args, "bias");
}

AttentionProblem check_finished_attention(Operands& operands, const serrate_attention_args& args) {
  require_supported(args.k.dtype != SERRATE_DTYPE_FLOAT8_E4M3, "an FP8 cache has no gradient");
  return check_all(operands, args, "bias", /*is_finished=*/true);
}

AttentionProblem check_padded_attention(Operands& operands, const serrate_padded_attention_args& args) {
  operands.report_to(kPaddedAttentionTag, args.status);
  require(args.pre_cache_length >= 0 && args.pre_cache_length <= kMaxSequenceLength,
          "pre_cache_length is {}; it must be 0 to 2^29", args.pre_cache_length);
  serrate_attention_args general{};
  general.q = with_tokens_before_heads(args.q, "q");
  general.k = with_tokens_before_heads(args.k, "k");
  general.v = with_tokens_before_heads(args.v, "v");
  general.out = with_tokens_before_heads(args.out, "out");
  general.q_lengths = as_vector(args.q_lengths, "q_lengths");
  general.kv_lengths = as_vector(args.kv_lengths, "kv_lengths");
  // Checked here too, so that a message gives the axes in the caller's order.
  const int64_t* k = args.k.shape;
  Tensor(args.v, "v").require_shape({k[0], k[1], k[2], args.v.shape[3]}, "[batch, kv_heads, keys, value_dim]");
  result_shape({args.q, "q"}, {args.v, "v"}).require_of({args.out, "out"}, "[batch, heads, queries, value_dim]");
  general.bias = args.mask;
  general.scale = args.scale;
  general.causal = args.causal;
  general.align = SERRATE_ALIGN_TOP_LEFT;
  general.allow_tf32 = args.allow_tf32;
  AttentionProblem problem = check_all(operands, general, "mask");
  problem.pre_cache_length = static_cast<int32_t>(args.pre_cache_length);
  return problem;
}

Outputs outputs_of(const serrate_attention_args& args) {
  const Tensor q = require_head_axes(shape_only(args.q, "q"));
  OutputShape out = result_shape(q, require_head_axes(shape_only(args.v, "v")));
  // A 16-bit term must have the result's type.
  for (const int32_t dtype : {args.bias.dtype, args.block_bias.dtype, args.relative_bias.dtype, args.sinks.dtype}) {
    if (q.dtype() == DType::kFloat8 && dtype == SERRATE_DTYPE_FLOAT16) out = out.as(DType::kFloat16);
  }
  return {{"out", out}, {"lse", lse_shape(q)}};
}

Outputs outputs_of(const serrate_padded_attention_args& args) {
  const Tensor q = require_heads_first(shape_only(args.q, "q"));
  return {{"out", result_shape(q, require_heads_first(shape_only(args.v, "v")))}};
}

AttentionPlan plan(const Context& context, const AttentionProblem& problem, Arena& arena) {
  SERRATE_IF_CUDA (context) return {{}, cuda::plan_attention(context, problem, arena)};
  return {cpu::plan_attention(context, problem, arena), {}};
}

void run(const Launch& launch, const AttentionProblem& problem, const AttentionPlan& plan) {
  SERRATE_IF_CUDA (launch.context) return cuda::attention(launch, problem, plan.cuda);
  cpu::attention(launch, problem, plan.cpu);
}

}  // namespace serrate
