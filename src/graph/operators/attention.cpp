// attention(q, k, v, bias?, relative_bias?, mask?, offsets?, alibi_slopes?, fallback_bias?, position_keys?,
// position_queries?, position_indices?) {scale, causal, left_span,
// right_span, align, softcap, fallback_causal}: serrate_attention(), but a scale of 0 means 0. {doubled_keys} tells the
// report that the attention rule gave each key twice. For {averages_keyless}, see keyless.hpp.
//
// Padded  q, k, v and the output are [batch, length, heads, dim], with no mask or offsets.
// Packed  All four, or k and v alone, are [tokens, heads, dim], packed by `mask` and `offsets`. If all four
//         are and there is no bias, the offsets will do alone.
// Biases  bias [batch or 1, heads or 1, queries or 1, keys or 1] and relative_bias [heads or 1, 2R + 1] go by the place
//         within the sequence. In a run that has the fallback bias, it and its `causal` take the usual ones' place.
// DeBERTa A query's product with a row of position_keys [heads, rows, dim] is added to its scores, and a key's with a
//         row of position_queries. position_indices [2, 2R + 1] has the two rows for each distance; all are in range.
#include "graph/operators/attention.hpp"

#include <cmath>

#include "graph/analysis/magnitude.hpp"
#include "graph/analysis/token_axes.hpp"
#include "graph/ir/infer.hpp"
#include "graph/operators/arguments.hpp"
#include "graph/operators/disentangled.hpp"
#include "graph/operators/keyless.hpp"
#include "ops/attention/forward.hpp"

namespace serrate::graph {
namespace {

Type infer_attention(const Checker& c) {
  const Value &q = c.operand(operand::kQuery, is_float), &k = c.operand(operand::kKey), &v = c.operand(operand::kValue);
  const bool packed = c.node.operands[operand::kAttentionOffsets] != nullptr;
  const int rank = packed ? 3 : 4;
  c.check((q.rank() == rank || q.rank() == 4) && k.rank() == rank && v.rank() == rank && k.dtype() == q.dtype() &&
              v.dtype() == q.dtype(),
          "q, k and v must be of one type, and of rank 4, or 3 if packed");
  const Value* bias = c.node.operands[operand::kAttentionBias];
  const bool needs_mask = packed && (bias != nullptr || q.rank() == 4);
  const Value& queries = needs_mask ? c.mask(operand::kAttentionMask) : q;
  const bool has_same_rows =
      q.rank() == rank ? q.size(0) == k.size(0) : std::ranges::equal(leading(q, 2), queries.shape());
  c.check(has_same_rows && q.size(-1) == k.size(-1) && std::ranges::equal(leading(k, rank - 1), leading(v, rank - 1)),
          "the sizes of q, k and v do not agree");
  const Dim &heads = q.size(-2), &kv_heads = k.size(-2);
  c.check(heads / kv_heads * kv_heads == heads, "q's count of heads must be a multiple of k's");
  const Shape scores{queries.size(0), heads, queries.size(1), packed ? queries.size(1) : k.size(1)};
  const auto is_bias = [&](const Value& x) { return x.dtype() == q.dtype() || x.dtype() == DType::kFloat32; };
  for (const Value* x : {c.node.operands[operand::kAttentionBias], c.node.operands[operand::kFallbackBias]}) {
    c.check(!x || ((is_bias(*x) || is_bool(x->dtype())) && x->rank() <= 4 && broadcast(scores, x->shape()) == scores),
            "the bias must broadcast to [batch, heads, queries, keys], and be of q's type, float32 or bool");
  }
  if (const Value* table = c.node.operands[operand::kRelativeBias]) {
    c.check(is_bias(*table) && table->rank() == 2 && (table->size(0) == 1 || table->size(0) == heads),
            "the relative bias must be [heads or 1, 2R + 1], of q's type or float32");
  }
  if (const Value* slopes = c.node.operands[operand::kAlibiSlopes]) {
    c.check(slopes->type == Type{DType::kFloat32, {heads}}, "ALiBi's slopes must be float32, one for each head");
  }
  if (const Value* indices = c.node.operands[operand::kPositionIndices]) {
    c.check(indices->dtype() == DType::kInt32 && indices->rank() == 2 && indices->size(0) == 2 && heads == kv_heads,
            "position_indices must be int32 [2, 2R + 1], and each head must have keys of its own");
    for (const Value* x : {c.node.operands[operand::kPositionKeys], c.node.operands[operand::kPositionQueries]}) {
      c.check(!x || (x->rank() == 3 && x->type == Type{q.dtype(), {heads, x->size(1), q.size(-1)}}),
              "a table of positions must be [heads, rows, dim], of q's type");
    }
  }
  return {q.dtype(), joined(leading(q, q.rank() - 1), trailing(v, rank - 1))};
}

// Self-attention counts as such. Whoever packs it must prove that it ignores padding.
bool is_token_wise_attention(const Node& node, const Tokens& tokens, TokenAxes axes) {
  return axes == TokenAxes{} && node.output()->rank() == 4 && tokens.fill(*node.operands[operand::kKey], axes);
}

void launch_attention(const Call& call) {
  Arguments add(call);
  const auto score_term = [&](const View& x) {
    return add(readable(call, x, x.dtype == DType::kBool ? x.dtype : parameter_type(x, call.dtype())));
  };
  serrate_attention_args args{};
  args.q = add(with_dense_rows(call, call.operands[operand::kQuery]));
  args.k = add(with_dense_rows(call, call.operands[operand::kKey]));
  args.v = add(with_dense_rows(call, call.operands[operand::kValue]));
  args.out = call.out().tensor();
  args.kv_offsets = call.operands[operand::kAttentionOffsets].tensor();
  if (call.out().rank() == 3) std::swap(args.q_offsets, args.kv_offsets);
  const bool falls_back = static_cast<bool>(call.operands[operand::kFallbackBias]);
  const View& bias = call.operands[falls_back ? operand::kFallbackBias : operand::kAttentionBias];
  args.bias = score_term(bias && bias.rank() == 0 ? bias.broadcast({1}) : bias);
  args.relative_bias = score_term(call.operands[operand::kRelativeBias]);
  args.alibi_slopes = score_term(call.operands[operand::kAlibiSlopes]);
  args.left_span = call.step.integer("left_span");
  args.right_span = call.step.integer("right_span");
  args.scale = not_default(call.step.number("scale"));
  args.softcap = call.step.number("softcap");
  args.causal = static_cast<int32_t>(call.step.integer(falls_back ? "fallback_causal" : "causal"));
  args.align = static_cast<int32_t>(call.step.integer("align"));
  args.allow_tf32 = call.allow_tf32;
  if (call.operands[operand::kPositionIndices]) return attend_disentangled(call, args);
  if (bias && call.step.integer("averages_keyless") != 0) return attend_or_average(call, args);
  add.launch(args, check_attention, kAttentionTag);
}

}  // namespace

bool has_window(const Node& attention) {
  return attention.integer("left_span") != 0 || attention.integer("right_span") != 0;
}

bool goes_by_distance(const Node& attention) {
  return has_window(attention) || attention.operands[operand::kRelativeBias] != nullptr ||
         attention.operands[operand::kAlibiSlopes] != nullptr ||
         attention.operands[operand::kPositionIndices] != nullptr;
}

double bound_scores(const Node& attention) {
  if (attention.operands[operand::kPositionIndices]) return kInfinity;
  if (const double cap = attention.number("softcap"); cap > 0) return cap;
  return bound_dot(*attention.operands[operand::kQuery], 3, *attention.operands[operand::kKey], 3) *
         std::abs(attention.number("scale"));
}

constinit const Layer kAttentionLayer{
    .traits = {.name = "attention", .operands = 12, .infer = infer_attention},
    .roles = {Role::kScoredRows, Role::kScoredRows, Role::kRows, Role::kScoreTerm, Role::kScoreTerm, Role::kScoreTerm,
              Role::kScoreTerm, Role::kScoreTerm, Role::kScoreTerm, Role::kOther, Role::kOther, Role::kScoreTerm},
    .is_token_wise = is_token_wise_attention,
    .launch = launch_attention,
};

}  // namespace serrate::graph
