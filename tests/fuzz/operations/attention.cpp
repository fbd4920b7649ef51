#include "attention.hpp"

namespace fuzz {
namespace {

void keys_and_values(Call& c, auto& a, const Heads& h, int32_t type, const Sizes& axes, bool is_latent) {
  c.input(a.k, type, axes + Sizes{h.kv, h.dim});
  is_latent ? c.first_columns(a.v, a.k, h.value_dim) : c.input(a.v, type, axes + Sizes{h.kv, h.value_dim});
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
  const int32_t q_type = kv_type == kF8 && c.flip() ? kF8 : h.type;
  if (q_type == kF8 || c.twists()) c.maybe_input(a.q_scale, kF32, {or_one(c, h.q)});
  c.input(a.q, q_type, queries.axes() + Sizes{h.q, h.dim});
  keys_and_values(c, a, h, kv_type, kv_axes, h.draws_latent(c));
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
  keys_and_values(c, a, h, h.type, keys.axes(), h.draws_latent(c));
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
  const bool is_latent = h.draws_latent(c);
  keys_and_values(c, a, h, h.type, tokens.axes(), is_latent);
  if (is_latent && c.flip()) a.v = {};
  cache(c, a, h, is_latent);
  if (c.flip()) rotary_tables(c, a, h);
  if (c.flip()) {
    c.input(a.q, h.type, tokens.axes() + Sizes{h.q, h.dim});
    c.output(a.q_out, h.type, shape_of(a.q), &a.q);
  }
  c.status(a.status);
  RUN(append_to_cache);
}

constexpr Entry kEntries[] = {ENTRY(attention),        ENTRY(attention_backward),
                              ENTRY(padded_attention), ENTRY(merge_attention),
                              ENTRY(rotary),           ENTRY(append_to_cache)};

}  // namespace

std::span<const Entry> attention_operations() { return kEntries; }

}  // namespace fuzz
