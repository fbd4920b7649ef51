// A packed run is computed as a batch that is padded on the right, where x[:, -1] would be padding. Alone, a sequence
// would give its last token there, and so it must here.
#include <utility>

#include "graph/ir/builder.hpp"
#include "graph/ir/infer.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/token_read.hpp"

namespace serrate::graph {
namespace {

// [batch, 1]
Value* lengths_of(Builder& b, Value* mask) {
  Value* real = b.cast(b.cast(mask, DType::kBool), DType::kInt64);
  return b.add(Op::kReduceSum, {real}, {{"shape", Shape{mask->size(0), 1}}});
}

// 0 for a sequence with no token.
Value* last_positions(Builder& b, Value* mask) {
  return b.add(Op::kMax, {b.add(Op::kSubtract, {lengths_of(b, mask), b.size(1)}), b.size(0)});
}

// A model may find its token by comparing ids with a padding id that we do not know. Copies of the last id mislead no
// such search.
void repeat_last_ids(Graph& graph, Value* mask) {
  Builder b(graph, "packed_tokens", "a packed run");
  for (Value* ids : graph.inputs()) {
    if (ids == mask || ids->shape() != mask->shape() || !is_index(ids->dtype())) continue;
    Value* positions = b.add(Op::kMin, {b.range(mask->size(1)), last_positions(b, mask)});
    Value* repeated = b.add(Op::kGatherElements, {ids, positions}, {{"axis", int64_t{1}}});
    graph.replace_uses(ids, repeated);
    graph.set_operand(repeated->producer, 0, ids);
  }
}

Value* within_sequence(Graph& graph, const TokenRead& read, Value* mask) {
  const Node& node = *read.node;
  const auto& [batch, length] = read.tokens;
  Builder b(graph, node.name, node.name);
  Value *sequences = b.range(batch), *positions = nullptr;
  if (node.op == Op::kSlice) {
    positions = b.size(node.dims("starts")[read.axes.length]);
  } else {
    positions = build(graph, read.in(existing(b.range(length))), node.name);
    Value* named = build(graph, read.in(existing(b.reshape(sequences, {batch, 1}))), node.name);
    // For an empty sequence, a flat index of its length less one names the sequence before.
    sequences = b.add(Op::kWhere, {b.cast(b.reshape(lengths_of(b, mask), {batch}), DType::kBool), named, sequences});
  }
  Value* last = b.add(Op::kGather, {b.reshape(last_positions(b, mask), {batch}), sequences}, {{"axis", int64_t{0}}});
  positions = b.add(Op::kMin, {positions, last});

  const bool is_length_first = read.axes.length < read.axes.batch;
  Value* rows = is_length_first ? b.add(Op::kAdd, {b.add(Op::kMultiply, {positions, b.size(batch)}), sequences})
                                : b.add(Op::kAdd, {b.add(Op::kMultiply, {sequences, b.size(length)}), positions});
  Value* x = node.operands[0];
  x = b.reshape(x, joined(Shape{batch * length}, trailing(*x, read.axes.is_merged() ? 1 : 2)));
  Value* found = b.add(Op::kGather, {x, rows}, {{"axis", int64_t{0}}});
  if (node.op != Op::kSlice) return b.reshape(found, node.output()->shape());
  Shape one_token = node.output()->shape();
  const Dim taken = std::exchange(one_token[read.axes.length], 1);
  return b.slice(b.reshape(found, one_token), read.axes.length, 0, taken);
}

}  // namespace

void read_real_tokens(Graph& graph, Value* mask) {
  const Tokens tokens{mask->size(0), mask->size(1)};
  if (tokens.length.is_constant()) return;
  bool computes_positions = false;
  for (const Node* node : graph.nodes()) {
    if (node->operands.empty() || !node->operands[0]) continue;
    for (const TokenAxes axes : tokens.fitting_axes(*node->operands[0])) {
      const TokenRead read{node, tokens, axes};
      if (!read.holds()) continue;
      if (!read.reads_first()) graph.replace_uses(node->output(), within_sequence(graph, read, mask));
      computes_positions |= node->operands.size() > 1 && !node->operands[1]->constant;
      break;
    }
  }
  if (computes_positions) repeat_last_ids(graph, mask);
  graph.tidy();
}

}  // namespace serrate::graph
