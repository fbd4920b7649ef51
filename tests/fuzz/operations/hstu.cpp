#include "attention.hpp"

namespace fuzz {
namespace {

// What both passes share. Returns the shape of the result.
Sizes hstu_inputs(Call& c, auto& a) {
  const Heads h(c);
  const int64_t queries = c.size(), keys = c.flip() ? Call::plus(queries, c.size()) : queries;
  c.input(a.q, h.type, {queries, h.q, h.dim});
  c.input(a.k, h.type, {keys, h.kv, h.dim});
  c.input(a.v, h.type, {keys, h.kv, h.value_dim});
  c.offsets(a.q_offsets, h.batch, queries);
  if (c.flip()) c.offsets(a.kv_offsets, h.batch, keys);
  c.flip() ? c.indices(a.contexts, {h.batch}, 2) : c.option(a.context_count, 3);
  c.flip() ? c.indices(a.targets, {h.batch}, 4) : c.option(a.target_count, 5);
  const auto per_head = [&](int64_t size) { return c.flip() ? Sizes{or_one(c, h.q), size} : Sizes{size}; };
  if (c.flip()) c.input(a.position_bias, c.pick({kF32, h.type}), per_head(c.size() | 1));
  if (c.flip()) {
    c.input(a.time_bias, c.pick({kF32, h.type}), per_head(c.size()));
    c.input(a.timestamps, c.index_type(), {keys});
    c.maybe_input(a.q_timestamps, c.index_type(), {queries});
  }
  c.status(a.status);
  a.scale = 1;
  if (c.flip()) c.option(a.scale);
  c.option(a.alpha);
  c.option(a.target_group_size, 5);
  c.option(a.window, 70);
  c.option(a.full_attention_rows, 9);
  return {queries, h.q, h.value_dim};
}

void hstu_attention(Call& c) {
  serrate_hstu_attention_args a{};
  const Sizes result = hstu_inputs(c, a);
  c.output(a.out, a.q.dtype, result);
  RUN(hstu_attention);
}

void hstu_attention_backward(Call& c) {
  serrate_hstu_attention_backward_args a{};
  const Sizes result = hstu_inputs(c, a);
  c.input(a.grad_out, a.q.dtype, result);
  c.output(a.grad_q, a.q.dtype, shape_of(a.q));
  c.output(a.grad_k, a.q.dtype, shape_of(a.k));
  c.output(a.grad_v, a.q.dtype, shape_of(a.v));
  c.maybe_output(a.grad_position_bias, kF32, shape_of(a.position_bias));
  c.maybe_output(a.grad_time_bias, kF32, shape_of(a.time_bias));
  RUN(hstu_attention_backward);
}

constexpr Entry kEntries[] = {ENTRY(hstu_attention), ENTRY(hstu_attention_backward)};

}  // namespace

std::span<const Entry> hstu_operations() { return kEntries; }

}  // namespace fuzz
