#include <algorithm>
#include <array>
#include <utility>

#include "core/layout_error.hpp"
#include "ops/blocks/backward.hpp"
#include "ops/common/dropout.hpp"
#include "ops/common/strided_rows.hpp"

namespace serrate {
namespace {

// `result` is out, or in a backward pass grad_x.
template <class Args>
BlockFrame check_frame(Operands& operands, const Args& args, const Tensor& x, const Tensor& result) {
  BlockFrame frame{.norm = {},
                   .dropout = check_dropout(operands, args),
                   .is_pre_norm = args.pre_norm != 0,
                   .adds_residual = args.omit_residual == 0};
  NormProblem& norm = frame.norm;
  norm.dtype = x.require_dtype({DType::kFloat32, DType::kFloat16, DType::kBFloat16}).dtype();
  check_norm_rows(norm, x, 1, args.norm_kind, args.epsilon);
  const Tensor& out = result.require_dtype({norm.dtype});
  norm.x = strided_rows(x, 1);
  norm.out = strided_rows(require_leading_shape(out, x, x.rank()), 1);
  norm.scale = check_norm_parameter(norm, operands.input(args.norm_scale, "norm_scale"), x, 1);
  norm.bias = check_norm_parameter(norm, operands.input(args.norm_bias, "norm_bias"), x, 1);
  return frame;
}

// The dropout inside a block's own work. Call it after check_frame().
template <class Args>
Dropout check_inner_dropout(const Args& args, double rate, const char* name) {
  return check_dropout(args, {args.dropout_state, "dropout_state"}, rate, name, args.dropout_offset ^ INT64_MIN);
}

NormParameter check_vector_gradient(const NormProblem& block, const Tensor& gradient, const Tensor& vector) {
  if (!gradient) return {};
  require_gradient_of(gradient.require_dtype({block.dtype, DType::kFloat32}), vector);
  return {strided_rows(gradient, gradient.rank()).data, gradient.dtype()};
}

template <class Args>
FrameGradients check_frame_gradients(Operands& operands, const Args& args, const NormProblem& block,
                                     const Tensor& grad_out) {
  require_gradient_of(grad_out.require_dtype({block.dtype}), {args.x, "x"});
  require_supported(block.rows <= kMaxFeatures, "x has {} rows; a backward pass takes at most 2^29", block.rows);
  return {strided_rows(grad_out, 1),
          check_vector_gradient(block, operands.output(args.grad_norm_scale, "grad_norm_scale"),
                                {args.norm_scale, "norm_scale"}),
          check_vector_gradient(block, operands.output(args.grad_norm_bias, "grad_norm_bias"),
                                {args.norm_bias, "norm_bias"})};
}

// Checks the products of one block.
class Projections {
 public:
  template <class Args>
  Projections(const BlockFrame& frame, const Args& args)
      : block_(frame.norm), in_first_(args.weight_layout == SERRATE_WEIGHTS_IN_OUT), allow_tf32_(args.allow_tf32 != 0) {
    require(in_first_ || args.weight_layout == SERRATE_WEIGHTS_OUT_IN,
            "weight_layout is {}; it must be SERRATE_WEIGHTS_OUT_IN or SERRATE_WEIGHTS_IN_OUT", args.weight_layout);
  }

  int64_t outputs_of(const Tensor& weight) const { return weight.require_rank(2, 2, axes()).size(in_first_ ? 1 : 0); }

  LinearProblem check(const Tensor& weight, const Tensor& bias, int64_t inputs, int64_t outputs) const {
    weight.require_dtype({block_.dtype});
    weight.require_shape({in_first_ ? inputs : outputs, in_first_ ? outputs : inputs}, axes());
    LinearProblem problem;
    problem.dtype = problem.out_dtype = block_.dtype;
    problem.rows = block_.rows;
    problem.depth = inputs;
    problem.columns = outputs;
    problem.weight = check_weight(weight, in_first_ ? 0 : 1);
    problem.bias = check_bias(bias, block_.dtype, outputs);
    problem.allow_tf32 = allow_tf32_ && block_.dtype == DType::kFloat32;
    return problem;
  }

  ProductGradients check_gradients(const Tensor& grad_weight, const Tensor& weight, const Tensor& grad_bias,
                                   const Tensor& bias) const {
    ProductGradients gradients;
    gradients.bias = check_vector_gradient(block_, grad_bias, bias);
    if (!grad_weight) return gradients;
    require_gradient_of(grad_weight.require_dtype({block_.dtype}), weight);
    const Tensor matrix = weight.rank() == 4 ? merge_heads(grad_weight) : grad_weight;
    gradients.has_weight = true;
    gradients.is_in_out = in_first_ && weight.rank() == 2;
    gradients.weight = {matrix.require_contiguous_rows().data(), matrix.stride(0)};
    return gradients;
  }

  // Views Paddle's [3, heads, dim, width] as a weight of rank 2 in this block's layout.
  Tensor as_matrix(const Tensor& weight) const {
    serrate_tensor raw = merge_heads(weight).raw();
    if (in_first_) {
      std::swap(raw.shape[0], raw.shape[1]);
      std::swap(raw.strides[0], raw.strides[1]);
    }
    return {raw, weight.name()};
  }

  // Joins the first three axes into one.
  static Tensor merge_heads(const Tensor& tensor) {
    serrate_tensor raw = tensor.raw();
    raw.rank = 3;
    const StridedRows rows = strided_rows(Tensor(raw, tensor.name()), 0);
    require_layout(rows.fold_count == 0, tensor.name(),
                   "has gaps between its heads; its first three axes must be evenly spaced");
    raw.rank = tensor.rank() - 2;
    raw.shape[0] = elements_between(tensor, 0, 3);
    raw.strides[0] = rows.stride;
    raw.shape[1] = raw.shape[3];
    raw.strides[1] = raw.strides[3];
    return {raw, tensor.name()};
  }

 private:
  const char* axes() const { return in_first_ ? "[in, out]" : "[out, in]"; }

  const NormProblem& block_;
  bool in_first_;
  bool allow_tf32_;
};

struct Heads {
  int64_t query = 0;
  int64_t key = 0;
  int64_t dim = 0;

  int64_t qkv_width() const { return (query + 2 * key) * dim; }
};

int64_t query_heads(const serrate_fused_attention_args& args, const Tensor& weight) {
  const int64_t heads = args.heads == 0 && weight.rank() == 4 ? weight.size(1) : args.heads;
  require(heads > 0, "heads is {}; it must be positive, unless qkv_weight is [3, heads, dim, width]", args.heads);
  return heads;
}

Heads check_heads(const serrate_fused_attention_args& args, const Tensor& weight, const Projections& projections,
                  int64_t width) {
  Heads heads{query_heads(args, weight), args.kv_heads};
  if (heads.key == 0) heads.key = heads.query;
  require(heads.key > 0 && heads.query % heads.key == 0, "kv_heads is {}; it must divide heads, {}", heads.key,
          heads.query);
  if (weight.rank() == 4) {
    heads.dim = weight.size(2);
    weight.require_shape({3, heads.query, heads.dim, width}, "[3, heads, dim, width]");
    require(heads.key == heads.query, "kv_heads is {} and heads is {}; grouped heads need a qkv_weight of rank 2",
            heads.key, heads.query);
  } else {
    const int64_t outputs = projections.outputs_of(weight);
    heads.dim = outputs / (heads.query + 2 * heads.key);
    require(heads.qkv_width() == outputs,
            "qkv_weight has {} outputs; that must be a multiple of heads + 2 * kv_heads = {}", outputs,
            heads.query + 2 * heads.key);
  }
  require(heads.dim > 0, "qkv_weight gives a head size of 0; it must be at least 1");
  require_supported(heads.dim <= kMaxHeadDim, "qkv_weight gives a head size of {}; the limit is {}", heads.dim,
                    kMaxHeadDim);
  return heads;
}

// [..., heads, dim] within dense rows of `row_width`, with no address yet.
serrate_tensor head_view(const Tensor& x, int64_t heads, int64_t dim, int64_t row_width) {
  serrate_tensor raw = x.raw();
  const int last = x.rank() - 1;
  raw.shape[last] = row_width;
  raw = serrate_dense_tensor(nullptr, raw.dtype, raw.rank, raw.shape);
  raw.rank += 1;
  raw.shape[last] = heads;
  raw.strides[last] = dim;
  raw.shape[last + 1] = dim;
  raw.strides[last + 1] = 1;
  return raw;
}

// Has the axes of the block's queries before the last.
Tensor query_rows(const Tensor& x, int64_t heads) { return shape_only(head_view(x, heads, 1, heads), "q"); }

const Tensor& require_token_axes(const Tensor& x) {
  return x.require_rank(2, 3, "[tokens, width] (packed) or [batch, tokens, width] (padded)");
}

// Attention checks these again, but under the names of its own arguments.
void check_sequences(const Tensor& x, const Tensor& offsets, const Tensor& lengths) {
  index_array(offsets);
  index_array(lengths);
  require(!offsets || x.rank() == 2, "offsets is given, but x is padded (rank 3); padded input takes lengths");
  require(!offsets || offsets.size(0) > 0, "offsets is empty; it must have batch + 1 entries");
  if (lengths) lengths.require_shape({offsets ? offsets.size(0) - 1 : x.rank() == 3 ? x.size(0) : 1}, "[batch]");
}

bool has_cache(const serrate_fused_attention_args& args) {
  return std::ranges::any_of(
      std::array{args.k_cache.dtype, args.v_cache.dtype, args.cache_lengths.dtype, args.new_cache_lengths.dtype,
                 args.page_table.dtype, args.k_scale.dtype, args.v_scale.dtype},
      [](int32_t dtype) { return dtype != SERRATE_DTYPE_NONE; });
}

// Without a cache, the heads of q and k are rotated as those of one tensor.
AppendProblem check_rotation(Operands& operands, const serrate_fused_attention_args& args, const Tensor& x,
                             const Heads& heads) {
  serrate_rotary_args rotary{};
  rotary.x = rotary.out = head_view(x, heads.query + heads.key, heads.dim, heads.qkv_width());
  rotary.cos = operands.input(args.cos, "cos").raw();
  rotary.sin = operands.input(args.sin, "sin").raw();
  rotary.offsets = args.offsets;
  rotary.lengths = args.lengths;
  rotary.interleaved = args.interleaved;
  Operands inner(operands.context());
  return check_rotary(inner, rotary);
}

AppendProblem check_cache(Operands& operands, const serrate_fused_attention_args& args, const Tensor& x,
                          const Heads& heads) {
  serrate_append_to_cache_args append{};
  append.k = append.v = head_view(x, heads.key, heads.dim, heads.qkv_width());
  append.k_cache = operands.output(args.k_cache, "k_cache").raw();
  append.v_cache = operands.output(args.v_cache, "v_cache").raw();
  const Tensor& cache_lengths = operands.input(args.cache_lengths, "cache_lengths");
  append.cache_lengths = cache_lengths.raw();
  append.new_cache_lengths = operands.output(args.new_cache_lengths, "new_cache_lengths", &cache_lengths).raw();
  append.page_table = operands.input(args.page_table, "page_table").raw();
  append.offsets = args.offsets;
  append.lengths = args.lengths;
  append.k_scale = operands.input(args.k_scale, "k_scale").raw();
  append.v_scale = operands.input(args.v_scale, "v_scale").raw();
  append.cos = operands.input(args.cos, "cos").raw();
  append.sin = operands.input(args.sin, "sin").raw();
  if (args.cos.dtype != SERRATE_DTYPE_NONE)
    append.q = append.q_out = head_view(x, heads.query, heads.dim, heads.qkv_width());
  append.interleaved = args.interleaved;
  Operands inner(operands.context());
  return check_append(inner, append);
}

AttentionProblem check_self_attention(Operands& operands, const serrate_fused_attention_args& args, const Tensor& x,
                                      const Heads& heads, const Tensor& lse) {
  const serrate_tensor keys = head_view(x, heads.key, heads.dim, heads.qkv_width());
  serrate_attention_args attention = score_fields_of(args);
  attention.q = head_view(x, heads.query, heads.dim, heads.qkv_width());
  attention.k = attention.v = keys;
  attention.out = head_view(x, heads.query, heads.dim, heads.query * heads.dim);
  attention.lse = lse.raw();
  attention.q_offsets = args.offsets;
  attention.q_lengths = args.lengths;
  if (has_cache(args)) {
    attention.k = args.k_cache;
    attention.v = args.v_cache;
    attention.kv_lengths = serrate_dense_tensor(nullptr, SERRATE_DTYPE_INT32, 1, args.cache_lengths.shape);
    attention.page_table = args.page_table;
    attention.k_scale = args.k_scale;
    attention.v_scale = args.v_scale;
  }
  operands.input(args.bias, "bias");
  operands.input(args.block_bias, "block_bias");
  operands.input(args.relative_bias, "relative_bias");
  operands.input(args.alibi_slopes, "alibi_slopes");
  operands.input(args.sinks, "sinks");
  // q, k, v and out are not the caller's, so they stay out of the checks of addresses.
  Operands inner(operands.context());
  AttentionProblem problem = check_attention(inner, attention);
  set_dropout(problem, check_inner_dropout(args, args.attention_dropout_rate, "attention_dropout_rate"));
  return problem;
}

FusedAttentionProblem check_attention_block(Operands& operands, const serrate_fused_attention_args& args,
                                            const Tensor& x, const Tensor& result, const Tensor& lse) {
  operands.report_to(kFusedAttentionTag, args.status);
  require_token_axes(x);
  FusedAttentionProblem problem;
  problem.frame = check_frame(operands, args, x, result);
  const int64_t width = x.size(-1);
  const Projections projections(problem.frame, args);
  const Tensor& weight = operands.input(args.qkv_weight, "qkv_weight").require_present();
  const Tensor& bias = operands.input(args.qkv_bias, "qkv_bias");
  const Heads heads = check_heads(args, weight, projections, width);
  if (bias.rank() == 3) bias.require_shape({3, heads.query, heads.dim}, "[3, heads, dim]");
  problem.qkv = projections.check(weight.rank() == 4 ? projections.as_matrix(weight) : weight,
                                  bias.rank() == 3 ? Projections::merge_heads(bias) : bias, width, heads.qkv_width());
  problem.projection = projections.check(operands.input(args.out_weight, "out_weight"),
                                         operands.input(args.out_bias, "out_bias"), heads.query * heads.dim, width);
  const Tensor& offsets = operands.input(args.offsets, "offsets");
  check_sequences(x, offsets, operands.input(args.lengths, "lengths"));
  problem.has_cache = has_cache(args);
  if (problem.has_cache) {
    problem.append = check_cache(operands, args, x, heads);
  } else if (args.cos.dtype != SERRATE_DTYPE_NONE || args.sin.dtype != SERRATE_DTYPE_NONE) {
    problem.append = check_rotation(operands, args, x, heads);
  }
  problem.attention = check_self_attention(operands, args, x, heads, lse);
  return problem;
}

FusedFeedforwardProblem check_feedforward_block(Operands& operands, const serrate_fused_feedforward_args& args,
                                                const Tensor& x, const Tensor& result) {
  x.require_rank(1, SERRATE_MAX_RANK, "[..., width]");
  FusedFeedforwardProblem problem;
  problem.frame = check_frame(operands, args, x, result);
  const int64_t width = x.size(-1);
  const Projections projections(problem.frame, args);
  const Tensor& up_weight = operands.input(args.up_weight, "up_weight");
  const Tensor& gate_weight = operands.input(args.gate_weight, "gate_weight");
  const Tensor& gate_bias = operands.input(args.gate_bias, "gate_bias");
  const int64_t inner = projections.outputs_of(up_weight);
  problem.up = projections.check(up_weight, operands.input(args.up_bias, "up_bias"), width, inner);
  problem.down = projections.check(operands.input(args.down_weight, "down_weight"),
                                   operands.input(args.down_bias, "down_bias"), inner, width);
  problem.is_gated = static_cast<bool>(gate_weight);
  require(problem.is_gated || !gate_bias, "gate_bias is given without gate_weight");
  if (problem.is_gated) problem.gate = projections.check(gate_weight, gate_bias, width, inner);
  (problem.is_gated ? problem.gate : problem.up).activation = check_activation(args.activation);
  problem.dropout = check_inner_dropout(args, args.activation_dropout_rate, "activation_dropout_rate");
  return problem;
}

}  // namespace

FusedAttentionProblem check_fused_attention(Operands& operands, const serrate_fused_attention_args& args) {
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& out = operands.output(args.out, "out", &x);
  return check_attention_block(operands, args, x, out, operands.output(args.lse, "lse"));
}

FusedFeedforwardProblem check_fused_feedforward(Operands& operands, const serrate_fused_feedforward_args& args) {
  const Tensor& x = operands.input(args.x, "x");
  return check_feedforward_block(operands, args, x, operands.output(args.out, "out", &x));
}

FusedAttentionBackwardProblem check_fused_attention_backward(Operands& operands,
                                                             const serrate_fused_attention_args& args) {
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& grad_out = operands.input(args.grad_out, "grad_out");
  FusedAttentionBackwardProblem problem;
  problem.forward = check_attention_block(operands, args, x, operands.output(args.grad_x, "grad_x", &grad_out), {});
  require_supported(!problem.forward.append, "a block with a cache or with cos and sin has no backward pass");
  problem.frame = check_frame_gradients(operands, args, problem.forward.frame.norm, grad_out);
  const Projections projections(problem.forward.frame, args);
  problem.qkv = projections.check_gradients(
      operands.output(args.grad_qkv_weight, "grad_qkv_weight"), {args.qkv_weight, "qkv_weight"},
      operands.output(args.grad_qkv_bias, "grad_qkv_bias"), {args.qkv_bias, "qkv_bias"});
  problem.projection = projections.check_gradients(
      operands.output(args.grad_out_weight, "grad_out_weight"), {args.out_weight, "out_weight"},
      operands.output(args.grad_out_bias, "grad_out_bias"), {args.out_bias, "out_bias"});
  const AttentionProblem& attention = problem.forward.attention;
  check_optional_gradients(problem.attention, operands, args, query_rows(x, attention.heads));
  return problem;
}

FusedFeedforwardBackwardProblem check_fused_feedforward_backward(Operands& operands,
                                                                 const serrate_fused_feedforward_args& args) {
  const Tensor& x = operands.input(args.x, "x");
  const Tensor& grad_out = operands.input(args.grad_out, "grad_out");
  FusedFeedforwardBackwardProblem problem;
  problem.forward = check_feedforward_block(operands, args, x, operands.output(args.grad_x, "grad_x", &grad_out));
  problem.frame = check_frame_gradients(operands, args, problem.forward.frame.norm, grad_out);
  const Projections projections(problem.forward.frame, args);
  problem.up =
      projections.check_gradients(operands.output(args.grad_up_weight, "grad_up_weight"), {args.up_weight, "up_weight"},
                                  operands.output(args.grad_up_bias, "grad_up_bias"), {args.up_bias, "up_bias"});
  problem.gate = projections.check_gradients(
      operands.output(args.grad_gate_weight, "grad_gate_weight"), {args.gate_weight, "gate_weight"},
      operands.output(args.grad_gate_bias, "grad_gate_bias"), {args.gate_bias, "gate_bias"});
  problem.down = projections.check_gradients(
      operands.output(args.grad_down_weight, "grad_down_weight"), {args.down_weight, "down_weight"},
      operands.output(args.grad_down_bias, "grad_down_bias"), {args.down_bias, "down_bias"});
  return problem;
}

Outputs outputs_of(const serrate_fused_attention_args& args) {
  const Tensor x = require_token_axes(shape_only(args.x, "x"));
  const Tensor weight = shape_only(args.qkv_weight, "qkv_weight").require_present();
  return with_term_gradients({{"out", OutputShape(x)},
                              {"lse", lse_shape(query_rows(x, query_heads(args, weight)))},
                              {"grad_x", OutputShape(x)},
                              {"grad_qkv_weight", OutputShape(weight)},
                              {"grad_qkv_bias", like_optional(args.qkv_bias, "qkv_bias")},
                              {"grad_out_weight", like(args.out_weight, "out_weight")},
                              {"grad_out_bias", like_optional(args.out_bias, "out_bias")},
                              {"grad_norm_scale", like_optional(args.norm_scale, "norm_scale")},
                              {"grad_norm_bias", like_optional(args.norm_bias, "norm_bias")}},
                             args);
}

Outputs outputs_of(const serrate_fused_feedforward_args& args) {
  const OutputShape x = like(args.x, "x");
  return {{"out", x},
          {"grad_x", x},
          {"grad_up_weight", like(args.up_weight, "up_weight")},
          {"grad_up_bias", like_optional(args.up_bias, "up_bias")},
          {"grad_gate_weight", like_optional(args.gate_weight, "gate_weight")},
          {"grad_gate_bias", like_optional(args.gate_bias, "gate_bias")},
          {"grad_down_weight", like(args.down_weight, "down_weight")},
          {"grad_down_bias", like_optional(args.down_bias, "down_bias")},
          {"grad_norm_scale", like_optional(args.norm_scale, "norm_scale")},
          {"grad_norm_bias", like_optional(args.norm_bias, "norm_bias")}};
}

}  // namespace serrate
