// The tensors and options of each operation, as its header describes them.
#include <algorithm>

#include "call.hpp"
#include "serrate/serrate.h"

#define RUN(name) c.run(a, serrate_##name##_workspace_size, serrate_##name)

namespace fuzz {
namespace {

constexpr int32_t kF32 = SERRATE_DTYPE_FLOAT32, kF64 = SERRATE_DTYPE_FLOAT64, kI8 = SERRATE_DTYPE_INT8,
                  kI32 = SERRATE_DTYPE_INT32, kI64 = SERRATE_DTYPE_INT64, kBool = SERRATE_DTYPE_BOOL,
                  kF8 = SERRATE_DTYPE_FLOAT8_E4M3;

int64_t or_one(Call& c, int64_t size) { return c.flip() ? 1 : size; }
Sizes or_single(Call& c, const Sizes& shape) { return c.flip() ? Sizes{1} : shape; }

// Packed or padded tokens.
struct Tokens {
  Tokens(Call& c, int64_t sequences) : batch(sequences), count(c.size()), is_padded(c.flip()) {}

  Sizes axes() const { return is_padded ? Sizes{batch, count} : Sizes{count}; }
  Sizes lse(int64_t heads) const { return is_padded ? Sizes{batch, heads, count} : Sizes{heads, count}; }

  void describe(Call& c, serrate_tensor& offsets, serrate_tensor& lengths) const {
    if (is_padded == c.twists()) c.offsets(offsets, batch, count);
    if (c.flip()) c.indices(lengths, {batch}, is_padded ? count : count / std::max<int64_t>(batch, 1));
  }

  int64_t batch, count;
  bool is_padded;
};

struct Heads {
  explicit Heads(Call& c)
      : type(c.narrow_float()),
        batch(c.size()),
        kv(c.size()),
        q(Call::times(kv, c.pick({1, 2, 3, 8}))),
        dim(c.size()),
        value_dim(c.flip() ? c.size() : dim) {}

  int32_t type;
  int64_t batch, kv, q, dim, value_dim;
};

void dropout(Call& c, auto& a) {
  if (!c.flip()) return;
  if (c.flip()) c.indices(a.dropout_state, {2}, 9, kI64);
  c.option(a.dropout_rate);
  c.option(a.dropout_seed, 9);
  c.option(a.dropout_offset, 9);
  c.option(a.dropout_mode, 2);
  c.option(a.dropout_inference, 2);
}

void scores(Call& c, auto& a, const Heads& h, int64_t queries, int64_t keys) {
  if (c.flip()) {
    const Sizes shape = {or_one(c, h.batch), or_one(c, h.q), or_one(c, queries), or_one(c, keys)};
    c.input(a.bias, c.pick({kF32, h.type, kBool}), {shape.begin() + c.byte() % 4, shape.end()});
  }
  const auto per_head = [&](int64_t size) { return c.flip() ? Sizes{or_one(c, h.q), size} : Sizes{size}; };
  if (c.flip())
    c.input(a.block_bias, c.pick({kF32, h.type, kBool}), per_head(c.flip() ? c.size() : Call::times(queries, keys)));
  if (c.flip()) c.input(a.relative_bias, c.pick({kF32, h.type}), per_head(c.size() | 1));
  if (c.flip()) c.input(a.alibi_slopes, kF32, c.flip() ? Sizes{h.batch, h.q} : Sizes{h.q});
  if (c.flip()) c.input(a.sinks, c.pick({kF32, h.type}), {h.q});
  c.option(a.scale);
  c.option(a.softcap);
  c.option(a.left_span, 70);
  c.option(a.right_span, 70);
  c.option(a.causal, 2);
  c.option(a.allow_tf32, 2);
  c.status(a.status);
  dropout(c, a);
}

Sizes shape_of(const serrate_tensor& tensor) {
  return {tensor.shape, tensor.shape + std::clamp(tensor.rank, 0, SERRATE_MAX_RANK)};
}

void gradient(Call& c, serrate_tensor& field, const serrate_tensor& of, int32_t dtype) {
  if (of.dtype != SERRATE_DTYPE_NONE || c.twists()) c.maybe_output(field, dtype, shape_of(of));
}

void score_gradients(Call& c, auto& a) {
  gradient(c, a.grad_bias, a.bias, kF32);
  gradient(c, a.grad_block_bias, a.block_bias, kF32);
  gradient(c, a.grad_relative_bias, a.relative_bias, kF32);
  gradient(c, a.grad_sinks, a.sinks, kF32);
  c.option(a.deterministic, 2);
}

int32_t cache_type(Call& c, auto& a, const Heads& h) {
  if (!c.flip()) return h.type;
  c.maybe_input(a.k_scale, kF32, {or_one(c, h.kv)});
  c.maybe_input(a.v_scale, kF32, {or_one(c, h.kv)});
  return kF8;
}

void rotary_tables(Call& c, auto& a, const Heads& h) {
  const Sizes shape = {c.flip() ? c.size() : 70, c.flip() ? c.size() : h.dim / 2};
  const int32_t type = c.pick({kF32, h.type});
  c.input(a.cos, type, shape);
  c.input(a.sin, type, shape);
  c.option(a.interleaved, 2);
}

void cache(Call& c, auto& a, const Heads& h) {
  const bool is_paged = c.flip();
  const int64_t entries = is_paged ? c.size() : h.batch, rows = Call::plus(c.size(), is_paged ? 0 : 4);
  const int32_t type = cache_type(c, a, h), index = c.index_type();
  c.output(a.k_cache, type, {entries, rows, h.kv, h.dim});
  c.output(a.v_cache, type, {entries, rows, h.kv, h.value_dim});
  if (is_paged) c.indices(a.page_table, {h.batch, c.size()}, Call::plus(entries, -1));
  c.indices(a.cache_lengths, {h.batch}, rows / 2, index);
  if (c.flip()) c.output(a.new_cache_lengths, index, {h.batch}, &a.cache_lengths);
}

void attention(Call& c) {
  serrate_attention_args a{};
  const Heads h(c);
  const Tokens queries(c, h.batch), keys = c.flip() ? Tokens(c, h.batch) : queries;
  const int32_t kv_type = cache_type(c, a, h);
  Sizes kv_axes = keys.axes();
  int64_t most_keys = keys.count;
  queries.describe(c, a.q_offsets, a.q_lengths);
  if (c.flip()) {
    const int64_t pages = c.size(), columns = c.size();
    kv_axes = {pages, keys.count};
    most_keys = Call::times(columns, keys.count);
    c.indices(a.page_table, {h.batch, columns}, Call::plus(pages, -1));
    c.indices(a.kv_lengths, {h.batch}, most_keys);
  } else if (c.flip()) {
    keys.describe(c, a.kv_offsets, a.kv_lengths);
  }
  c.input(a.q, h.type, queries.axes() + Sizes{h.q, h.dim});
  c.input(a.k, kv_type, kv_axes + Sizes{h.kv, h.dim});
  c.input(a.v, kv_type, kv_axes + Sizes{h.kv, h.value_dim});
  c.output(a.out, h.type, queries.axes() + Sizes{h.q, h.value_dim});
  c.maybe_output(a.lse, kF32, queries.lse(h.q));
  scores(c, a, h, queries.count, most_keys);
  c.option(a.align, 2);
  c.option(a.batch_invariant, 2);
  RUN(attention);
}

void attention_backward(Call& c) {
  serrate_attention_backward_args a{};
  const Heads h(c);
  const Tokens queries(c, h.batch), keys = c.flip() ? Tokens(c, h.batch) : queries;
  queries.describe(c, a.q_offsets, a.q_lengths);
  if (c.flip()) keys.describe(c, a.kv_offsets, a.kv_lengths);
  c.input(a.q, h.type, queries.axes() + Sizes{h.q, h.dim});
  c.input(a.k, h.type, keys.axes() + Sizes{h.kv, h.dim});
  c.input(a.v, h.type, keys.axes() + Sizes{h.kv, h.value_dim});
  c.input(a.out, h.type, queries.axes() + Sizes{h.q, h.value_dim});
  c.input(a.lse, kF32, queries.lse(h.q));
  c.input(a.grad_out, h.type, shape_of(a.out));
  c.maybe_input(a.grad_lse, kF32, shape_of(a.lse));
  c.output(a.grad_q, h.type, shape_of(a.q));
  c.output(a.grad_k, h.type, shape_of(a.k));
  c.output(a.grad_v, h.type, shape_of(a.v));
  scores(c, a, h, queries.count, keys.count);
  score_gradients(c, a);
  c.option(a.align, 2);
  RUN(attention_backward);
}

void padded_attention(Call& c) {
  serrate_padded_attention_args a{};
  const Heads h(c);
  const int64_t queries = c.size(), keys = c.size();
  const Sizes lengths = c.flip() ? Sizes{h.batch, 1} : Sizes{h.batch};
  c.input(a.q, h.type, {h.batch, h.q, queries, h.dim});
  c.input(a.k, h.type, {h.batch, h.kv, keys, h.dim});
  c.input(a.v, h.type, {h.batch, h.kv, keys, h.value_dim});
  c.output(a.out, h.type, {h.batch, h.q, queries, h.value_dim});
  c.indices(a.q_lengths, lengths, queries);
  c.indices(a.kv_lengths, lengths, keys);
  if (c.flip()) c.input(a.mask, c.pick({kF32, h.type, kBool}), {or_one(c, h.batch), or_one(c, h.q), queries, keys});
  c.status(a.status);
  c.option(a.scale);
  c.option(a.pre_cache_length, 4);
  c.option(a.causal, 2);
  RUN(padded_attention);
}

void merge_attention(Call& c) {
  serrate_merge_attention_args a{};
  const Heads h(c);
  const Tokens tokens(c, h.batch);
  const Sizes shape = tokens.axes() + Sizes{h.q, h.dim};
  c.input(a.out_a, h.type, shape);
  c.input(a.lse_a, kF32, tokens.lse(h.q));
  c.input(a.out_b, c.narrow_float(), shape);
  c.input(a.lse_b, kF32, tokens.lse(h.q));
  c.output(a.out, c.narrow_float(), shape, &a.out_a);
  if (c.flip()) c.output(a.lse, kF32, tokens.lse(h.q), &a.lse_a);
  RUN(merge_attention);
}

void rotary(Call& c) {
  serrate_rotary_args a{};
  const Heads h(c);
  const Tokens tokens(c, h.batch);
  tokens.describe(c, a.offsets, a.lengths);
  c.input(a.x, h.type, tokens.axes() + Sizes{h.q, h.dim});
  c.output(a.out, h.type, shape_of(a.x), &a.x);
  rotary_tables(c, a, h);
  if (c.flip()) c.indices(a.start_positions, {h.batch}, 5);
  c.status(a.status);
  c.option(a.inverse, 2);
  RUN(rotary);
}

void append_to_cache(Call& c) {
  serrate_append_to_cache_args a{};
  const Heads h(c);
  const Tokens tokens(c, h.batch);
  tokens.describe(c, a.offsets, a.lengths);
  c.input(a.k, h.type, tokens.axes() + Sizes{h.kv, h.dim});
  c.input(a.v, h.type, tokens.axes() + Sizes{h.kv, h.value_dim});
  cache(c, a, h);
  if (c.flip()) rotary_tables(c, a, h);
  if (c.flip()) {
    c.input(a.q, h.type, tokens.axes() + Sizes{h.q, h.dim});
    c.output(a.q_out, h.type, shape_of(a.q), &a.q);
  }
  c.status(a.status);
  RUN(append_to_cache);
}

// What the two blocks share.
struct Block {
  Block(Call& call, auto& a, int32_t dtype, const Sizes& rows, bool is_backward)
      : c(call), type(dtype), width(c.size()) {
    c.input(a.x, type, rows + Sizes{width});
    if (is_backward) {
      c.input(a.grad_out, type, shape_of(a.x));
      c.output(a.grad_x, type, shape_of(a.x), &a.grad_out);
    } else {
      c.output(a.out, type, shape_of(a.x), &a.x);
    }
    c.option(a.weight_layout, 2);
    is_in_out = a.weight_layout == SERRATE_WEIGHTS_IN_OUT;
    c.option(a.epsilon);
    c.option(a.norm_kind, 2);
    c.option(a.pre_norm, 2);
    c.option(a.omit_residual, 2);
    vector(a.norm_scale, a.grad_norm_scale, {width});
    vector(a.norm_bias, a.grad_norm_bias, {width});
  }

  void weight(serrate_tensor& field, serrate_tensor& grad, Sizes shape) const {
    if (is_in_out && shape.size() == 2) std::swap(shape[0], shape[1]);
    c.input(field, type, shape);
    gradient(c, grad, field, type);
  }

  void vector(serrate_tensor& field, serrate_tensor& grad, const Sizes& shape) const {
    if (c.flip()) c.input(field, c.pick({type, kF32}), shape);
    gradient(c, grad, field, c.pick({type, kF32}));
  }

  Call& c;
  int32_t type;
  int64_t width;
  bool is_in_out;
};

void attention_block(Call& c, bool is_backward) {
  serrate_fused_attention_args a{};
  Heads h(c);
  h.value_dim = h.dim;
  const Tokens tokens(c, h.batch);
  const Block block(c, a, h.type, tokens.axes(), is_backward);
  tokens.describe(c, a.offsets, a.lengths);
  const int64_t channels = Call::times(Call::plus(h.q, Call::times(2, h.kv)), h.dim);
  const Sizes qkv = c.flip() ? Sizes{3, h.q, h.dim} : Sizes{channels};
  block.weight(a.qkv_weight, a.grad_qkv_weight, qkv + Sizes{block.width});
  block.vector(a.qkv_bias, a.grad_qkv_bias, qkv);
  block.weight(a.out_weight, a.grad_out_weight, {block.width, Call::times(h.q, h.dim)});
  block.vector(a.out_bias, a.grad_out_bias, {block.width});
  a.heads = static_cast<int32_t>(c.twists() ? c.size() : h.q);
  a.kv_heads = static_cast<int32_t>(c.twists() ? c.size() : h.kv);
  if (c.flip()) cache(c, a, h);
  if (c.flip()) rotary_tables(c, a, h);
  c.maybe_output(a.lse, kF32, tokens.lse(h.q));
  scores(c, a, h, tokens.count, tokens.count);
  c.option(a.attention_dropout_rate);
  if (!is_backward) return RUN(fused_attention);
  c.maybe_input(a.grad_lse, kF32, tokens.lse(h.q));
  score_gradients(c, a);
  RUN(fused_attention_backward);
}

void feedforward_block(Call& c, bool is_backward) {
  serrate_fused_feedforward_args a{};
  const int32_t type = c.narrow_float();
  const Block block(c, a, type, c.sizes(3), is_backward);
  const int64_t inner = c.size();
  block.weight(a.up_weight, a.grad_up_weight, {inner, block.width});
  block.vector(a.up_bias, a.grad_up_bias, {inner});
  if (c.flip()) block.weight(a.gate_weight, a.grad_gate_weight, {inner, block.width});
  block.vector(a.gate_bias, a.grad_gate_bias, {inner});
  block.weight(a.down_weight, a.grad_down_weight, {block.width, inner});
  block.vector(a.down_bias, a.grad_down_bias, {block.width});
  c.option(a.activation, 5);
  dropout(c, a);
  c.option(a.activation_dropout_rate);
  is_backward ? RUN(fused_feedforward_backward) : RUN(fused_feedforward);
}

struct Rows {
  Rows(Call& call, int row_rank) : c(call), type(c.any_float()), lead(c.sizes(4)), row(row_rank) {
    for (int64_t& size : row) size = c.size();
  }

  int32_t statistics() const { return type == kF64 ? kF64 : kF32; }
  int32_t parameter_type() const { return c.pick({type, statistics()}); }

  void describe_results(auto& a, const serrate_tensor* x, const serrate_tensor* residual) const {
    const bool is_int8 = c.flip();
    c.output(a.out, is_int8 ? kI8 : type, lead + row, x);
    if (is_int8) c.output(a.out_scale, kF32, lead);
    c.maybe_input(a.scale, parameter_type(), row);
    c.maybe_input(a.bias, parameter_type(), row);
    if (c.flip()) c.output(a.sum, type, lead + row, residual);
    c.maybe_output(a.mean, statistics(), lead);
    c.maybe_output(a.variance, statistics(), lead);
    c.option(a.epsilon);
    c.option(a.kind, 2);
  }

  Call& c;
  int32_t type;
  Sizes lead, row;
};

void norm(Call& c) {
  serrate_norm_args a{};
  c.option(a.norm_rank, 4);
  const Rows r(c, std::clamp(a.norm_rank, 1, 3));
  c.input(a.x, r.type, r.lead + r.row);
  c.maybe_input(a.residual, r.type, r.lead + r.row);
  c.maybe_input(a.x_bias, r.parameter_type(), r.row);
  r.describe_results(a, &a.x, &a.residual);
  dropout(c, a);
  RUN(norm);
}

void norm_backward(Call& c) {
  serrate_norm_backward_args a{};
  c.option(a.norm_rank, 4);
  const Rows r(c, std::clamp(a.norm_rank, 1, 3));
  c.input(a.grad_out, r.type, r.lead + r.row);
  c.input(a.x, r.type, r.lead + r.row);
  c.input(a.mean, r.statistics(), r.lead);
  c.input(a.variance, r.statistics(), r.lead);
  c.maybe_input(a.scale, r.parameter_type(), r.row);
  c.maybe_input(a.grad_sum, r.type, r.lead + r.row);
  c.output(a.grad_x, r.type, r.lead + r.row, &a.grad_out);
  if (c.flip()) c.output(a.grad_residual, r.type, r.lead + r.row, &a.grad_sum);
  for (serrate_tensor* grad : {&a.grad_scale, &a.grad_bias, &a.grad_x_bias})
    c.maybe_output(*grad, r.parameter_type(), r.row);
  c.option(a.epsilon);
  c.option(a.kind, 2);
  dropout(c, a);
  RUN(norm_backward);
}

void embedding_norm(Call& c) {
  serrate_embedding_norm_args a{};
  const Rows r(c, 1);
  const auto look_up = [&](serrate_tensor& ids, serrate_tensor& table) {
    const int64_t entries = c.size();
    Sizes shape(r.lead.begin() + c.byte() % (std::ssize(r.lead) + 1), r.lead.end());
    for (int64_t& size : shape) size = or_one(c, size);
    c.indices(ids, shape, Call::plus(entries, -1));
    c.input(table, r.type, {entries, r.row[0]});
  };
  look_up(a.ids_0, a.table_0);
  if (c.flip()) look_up(a.ids_1, a.table_1);
  if (c.flip()) look_up(a.ids_2, a.table_2);
  if (c.flip()) look_up(a.ids_3, a.table_3);
  r.describe_results(a, nullptr, nullptr);
  c.status(a.status);
  RUN(embedding_norm);
}

void round(Call& c) {
  serrate_round_args a{};
  c.input(a.x, 1 + c.byte() % 6, c.sizes(8));
  c.output(a.out, a.x.dtype, shape_of(a.x), &a.x);
  a.decimals = static_cast<int32_t>(Call::times(c.size(), c.flip() ? -1 : 1));
  c.option(a.ties, 2);
  RUN(round);
}

struct Product {
  explicit Product(Call& c) : type(c.narrow_float()), lead(c.sizes(4)), k(c.size()), n(c.size()) {}

  int32_t type;
  Sizes lead;
  int64_t k, n;
};

void linear(Call& c) {
  serrate_linear_args a{};
  const Product p(c);
  c.input(a.x, p.type, p.lead + Sizes{p.k});
  c.input(a.weight, p.type, {p.n, p.k});
  c.maybe_input(a.bias, c.pick({p.type, kF32}), {p.n});
  c.output(a.out, p.type, p.lead + Sizes{p.n});
  c.option(a.activation, 5);
  c.option(a.allow_tf32, 2);
  RUN(linear);
}

void matmul_int8(Call& c) {
  serrate_matmul_int8_args a{};
  const Product p(c);
  c.input(a.a, kI8, p.lead + Sizes{p.k});
  c.input(a.b, kI8, {p.k, p.n});
  c.output(a.out, kI32, p.lead + Sizes{p.n});
  RUN(matmul_int8);
}

void quantized_linear(Call& c) {
  serrate_quantized_linear_args a{};
  const Product p(c);
  c.input(a.x, kI8, p.lead + Sizes{p.k});
  c.input(a.x_scale, kF32, or_single(c, p.lead));
  c.input(a.weight, kI8, {p.n, p.k});
  c.input(a.weight_scale, kF32, or_single(c, {p.n}));
  c.maybe_input(a.bias, c.pick({p.type, kF32}), {p.n});
  c.output(a.out, p.type, p.lead + Sizes{p.n});
  c.option(a.activation, 5);
  c.option(a.reserved, 1);
  RUN(quantized_linear);
}

void quantize(Call& c) {
  serrate_quantize_args a{};
  const Product p(c);
  c.input(a.x, p.type, p.lead + Sizes{p.k});
  c.output(a.out, kI8, shape_of(a.x));
  c.option(a.fixed_scale, 2);
  c.output(a.scale, kF32, or_single(c, p.lead));
  RUN(quantize);
}

void dequantize(Call& c) {
  serrate_dequantize_args a{};
  const Product p(c);
  c.input(a.x, c.pick({kI8, kI32}), p.lead + Sizes{p.k});
  c.input(a.scale, kF32, or_single(c, p.lead));
  c.maybe_input(a.column_scale, kF32, or_single(c, {p.k}));
  c.output(a.out, p.type, shape_of(a.x));
  RUN(dequantize);
}

struct Jagged {
  Jagged(Call& c, auto& a, int32_t dtype) : type(dtype), batch(c.size()), rows(c.size()), m(c.size()), n(c.size()) {
    inner = c.sizes(3);
    c.offsets(a.offsets, batch, rows);
    c.status(a.status);
    if constexpr (requires { a.max_length; }) a.max_length = c.flip() ? Call::plus(c.size(), -1) : 0;
  }

  Sizes values() const { return Sizes{rows} + inner; }
  Sizes padded() const { return Sizes{batch, m} + inner; }
  Sizes reduced() const { return Sizes{batch} + inner; }
  Sizes blocks(Call& c) const { return {c.flip() ? c.size() : Call::times(rows, rows)}; }

  int32_t type;
  int64_t batch, rows, m, n;
  Sizes inner;
};

void mask(Call& c, serrate_tensor& field, int64_t batch, int64_t positions) {
  c.indices(field, {batch, positions}, 1, c.pick({kBool, kI8, kI32, kI64}));
}

void lengths_to_offsets(Call& c) {
  serrate_lengths_to_offsets_args a{};
  const Sizes lists = c.sizes(1);
  const int64_t batch = c.size();
  c.indices(a.lengths, lists + Sizes{batch}, c.size());
  c.output(a.offsets, c.index_type(), lists + Sizes{Call::plus(batch, 1)});
  c.status(a.status);
  RUN(lengths_to_offsets);
}

void mask_to_offsets(Call& c) {
  serrate_mask_to_offsets_args a{};
  const int64_t batch = c.size();
  mask(c, a.mask, batch, c.size());
  c.output(a.offsets, c.index_type(), {Call::plus(batch, 1)});
  c.status(a.status);
  RUN(mask_to_offsets);
}

void jagged_jagged_bmm(Call& c) {
  serrate_jagged_jagged_bmm_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.x, j.type, {j.rows, j.m});
  c.input(a.y, j.type, {j.rows, j.n});
  c.output(a.out, j.type, {j.batch, j.m, j.n});
  RUN(jagged_jagged_bmm);
}

void jagged_dense_bmm(Call& c) {
  serrate_jagged_dense_bmm_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.x, j.type, {j.rows, j.m});
  c.input(a.y, j.type, {j.batch, j.m, j.n});
  if (c.flip()) c.input(a.bias, j.type, c.flip() ? Sizes{j.batch, j.n} : Sizes{j.n});
  c.output(a.out, j.type, {j.rows, j.n});
  RUN(jagged_dense_bmm);
}

void jagged_pairwise_bmm(Call& c) {
  serrate_jagged_pairwise_bmm_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.x, j.type, {j.rows, j.m});
  c.input(a.y, j.type, {j.rows, j.m});
  c.output(a.out, j.type, j.blocks(c));
  RUN(jagged_pairwise_bmm);
}

void square_jagged_bmm(Call& c) {
  serrate_square_jagged_bmm_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.blocks, j.type, j.blocks(c));
  c.input(a.y, j.type, {j.rows, j.n});
  c.output(a.out, j.type, {j.rows, j.n});
  c.option(a.transpose, 2);
  RUN(square_jagged_bmm);
}

void jagged_softmax(Call& c) {
  serrate_jagged_softmax_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.values, j.type, j.values());
  c.output(a.out, j.type, j.values(), &a.values);
  RUN(jagged_softmax);
}

void jagged_softmax_backward(Call& c) {
  serrate_jagged_softmax_backward_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.grad_out, j.type, j.values());
  c.input(a.out, j.type, j.values());
  c.output(a.grad_values, j.type, j.values(), &a.grad_out);
  RUN(jagged_softmax_backward);
}

void jagged_reduce(Call& c) {
  serrate_jagged_reduce_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.values, j.type, j.values());
  c.output(a.out, j.type, j.reduced());
  c.option(a.reduction, 3);
  RUN(jagged_reduce);
}

void jagged_reduce_backward(Call& c) {
  serrate_jagged_reduce_backward_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.grad_out, j.type, j.reduced());
  c.maybe_input(a.values, j.type, j.values());
  c.output(a.grad_values, j.type, j.values());
  c.option(a.reduction, 3);
  RUN(jagged_reduce_backward);
}

void jagged_to_padded(Call& c) {
  serrate_jagged_to_padded_args a{};
  const Jagged j(c, a, c.any_type());
  c.input(a.values, j.type, j.values());
  if (c.flip()) mask(c, a.mask, j.batch, j.m);
  c.output(a.out, j.type, j.padded());
  c.option(a.padding_value);
  RUN(jagged_to_padded);
}

void padded_to_jagged(Call& c) {
  serrate_padded_to_jagged_args a{};
  const Jagged j(c, a, c.any_type());
  c.input(a.padded, j.type, j.padded());
  if (c.flip()) mask(c, a.mask, j.batch, j.m);
  c.output(a.out, j.type, j.values());
  RUN(padded_to_jagged);
}

void jagged_elementwise(Call& c) {
  serrate_jagged_elementwise_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.x, j.type, j.values());
  c.input(a.y, j.type, c.flip() ? j.values() : j.padded());
  const Sizes shape = c.flip() ? j.padded() : j.values();
  c.output(a.out, j.type, shape, c.flip() ? &a.x : &a.y);
  c.option(a.operation, 2);
  RUN(jagged_elementwise);
}

// Returns how many segments are selected.
int64_t selection(Call& c, auto& a, const Jagged& j) {
  const bool has_indices = c.flip();
  const int64_t selected = has_indices ? j.m : j.batch;
  if (has_indices) c.indices(a.indices, {selected}, Call::plus(j.batch, -1));
  if (c.flip()) c.indices(a.starts, {selected}, 1);
  return selected;
}

void jagged_select(Call& c) {
  serrate_jagged_select_args a{};
  const Jagged j(c, a, c.any_type());
  c.input(a.values, j.type, j.values());
  c.maybe_output(a.out, j.type, Sizes{j.n} + j.inner);
  const int64_t selected = selection(c, a, j);
  c.output(a.out_offsets, c.index_type(), {Call::plus(selected, 1)});
  RUN(jagged_select);
}

void jagged_select_backward(Call& c) {
  serrate_jagged_select_backward_args a{};
  const Jagged j(c, a, c.any_float());
  c.input(a.grad_out, j.type, Sizes{j.n} + j.inner);
  c.offsets(a.out_offsets, selection(c, a, j), j.n);
  c.output(a.grad_values, j.type, j.values());
  RUN(jagged_select_backward);
}

void fused_attention(Call& c) { attention_block(c, false); }
void fused_attention_backward(Call& c) { attention_block(c, true); }
void fused_feedforward(Call& c) { feedforward_block(c, false); }
void fused_feedforward_backward(Call& c) { feedforward_block(c, true); }

#define ENTRY(name) \
  Entry { #name, name }

constexpr Entry kOperations[] = {ENTRY(attention),
                                 ENTRY(attention_backward),
                                 ENTRY(padded_attention),
                                 ENTRY(merge_attention),
                                 ENTRY(rotary),
                                 ENTRY(append_to_cache),
                                 ENTRY(fused_attention),
                                 ENTRY(fused_attention_backward),
                                 ENTRY(fused_feedforward),
                                 ENTRY(fused_feedforward_backward),
                                 ENTRY(norm),
                                 ENTRY(norm_backward),
                                 ENTRY(embedding_norm),
                                 ENTRY(round),
                                 ENTRY(linear),
                                 ENTRY(matmul_int8),
                                 ENTRY(quantized_linear),
                                 ENTRY(quantize),
                                 ENTRY(dequantize),
                                 ENTRY(lengths_to_offsets),
                                 ENTRY(mask_to_offsets),
                                 ENTRY(jagged_jagged_bmm),
                                 ENTRY(jagged_dense_bmm),
                                 ENTRY(jagged_pairwise_bmm),
                                 ENTRY(square_jagged_bmm),
                                 ENTRY(jagged_softmax),
                                 ENTRY(jagged_softmax_backward),
                                 ENTRY(jagged_reduce),
                                 ENTRY(jagged_reduce_backward),
                                 ENTRY(jagged_to_padded),
                                 ENTRY(padded_to_jagged),
                                 ENTRY(jagged_elementwise),
                                 ENTRY(jagged_select),
                                 ENTRY(jagged_select_backward)};

}  // namespace

std::span<const Entry> operations() { return kOperations; }

}  // namespace fuzz
