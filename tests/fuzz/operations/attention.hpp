// What attention shares with the blocks that hold it.
#pragma once

#include "family.hpp"

namespace fuzz {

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

  // Whether the values are to be the keys' first columns.
  bool draws_latent(Call& c) const { return value_dim <= dim && c.byte() % 4 == 3; }

  int32_t type;
  int64_t batch, kv, q, dim, value_dim;
};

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

inline void gradient(Call& c, serrate_tensor& field, const serrate_tensor& of, int32_t dtype) {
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

void cache(Call& c, auto& a, const Heads& h, bool is_latent = false) {
  const bool is_paged = c.flip();
  const int64_t entries = is_paged ? c.size() : h.batch, rows = Call::plus(c.size(), is_paged ? 0 : 4);
  const int32_t type = cache_type(c, a, h), index = c.index_type();
  c.output(a.k_cache, type, {entries, rows, h.kv, h.dim});
  if (is_latent) {
    c.first_columns(a.v_cache, a.k_cache, h.value_dim);
    c.first_columns(a.v_scale, a.k_scale, h.kv);
  } else {
    c.output(a.v_cache, type, {entries, rows, h.kv, h.value_dim});
  }
  if (is_paged) c.indices(a.page_table, {h.batch, c.size()}, Call::plus(entries, -1));
  c.indices(a.cache_lengths, {h.batch}, rows / 2, index);
  if (c.flip()) c.output(a.new_cache_lengths, index, {h.batch}, &a.cache_lengths);
}

}  // namespace fuzz
