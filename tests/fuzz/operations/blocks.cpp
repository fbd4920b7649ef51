#include "attention.hpp"

namespace fuzz {
namespace {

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

void fused_attention(Call& c) { attention_block(c, false); }
void fused_attention_backward(Call& c) { attention_block(c, true); }
void fused_feedforward(Call& c) { feedforward_block(c, false); }
void fused_feedforward_backward(Call& c) { feedforward_block(c, true); }

constexpr Entry kEntries[] = {ENTRY(fused_attention), ENTRY(fused_attention_backward), ENTRY(fused_feedforward),
                              ENTRY(fused_feedforward_backward)};

}  // namespace

std::span<const Entry> block_operations() { return kEntries; }

}  // namespace fuzz
