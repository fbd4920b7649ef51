// Where padded rows must be computed, no query needs their keys and values. So those alone are packed, before their
// projection where that can be done. The bias stays, and a row of the mask that the proof does not cover keeps every
// key, so the result is the plain graph's for any mask.
#include <algorithm>
#include <set>

#include "graph/ir/builder.hpp"
#include "graph/ir/copy.hpp"
#include "graph/operators/operands.hpp"
#include "graph/passes/kept_tokens.hpp"
#include "graph/passes/packer.hpp"
#include "graph/passes/passes.hpp"

namespace serrate::graph {
namespace {

// The values that lead to nothing but the keys and values of these attentions.
ValueSet find_key_values(const Graph& graph, const std::set<const Node*>& attentions) {
  ValueSet found, others;
  for (const Output& output : graph.outputs()) others.insert(output.value);
  Nodes backwards = graph.nodes();
  std::reverse(backwards.rbegin(), backwards.rend());
  for (const Node* node : backwards) {
    const bool serves_keys = std::ranges::none_of(node->outputs, [&](Value* x) { return others.contains(x); });
    for (size_t i = 0; serves_keys && i < node->outputs.size(); ++i) found.insert(node->outputs[i]);
    for (size_t i = 0; i < node->operands.size(); ++i) {
      const bool is_key = (i == operand::kKey || i == operand::kValue) && attentions.contains(node);
      if (!is_key && node->operands[i] && (!serves_keys || node->op == Op::kAttention))
        others.insert(node->operands[i]);
    }
  }
  return found;
}

Value* slice_axis(Graph& graph, Value* x, int axis, const Dim& start, const Dim& size, const std::string& name) {
  Value* part = Builder(graph, name, name).slice(x, axis, start, size);
  Value* folded = fold(graph, *part->producer);
  return folded ? folded : part;
}

// The slices that read some of a linear layer's columns.
struct Columns {
  std::vector<Node*> slices;
  int64_t first = INT64_MAX, end = 0;
};

// Gives the keys and values a layer of their own, if they share one with the queries.
void split_projection(Graph& graph, const Node& layer, const ValueSet& key_values) {
  const Value& all = *layer.output();
  if (!layer.operands[operand::kLinearWeight]->constant || graph.is_output(&all)) return;
  Columns parts[2];
  for (Node* slice : all.users) {
    if (slice->op != Op::kSlice || slice->dims("steps") != Shape(all.rank(), 1)) return;
    const Dim &start = slice->dims("starts").back(), &size = slice->output()->size(-1);
    if (!start.is_constant() || !size.is_constant() || size == 0) return;
    Columns& part = parts[key_values.contains(slice->output())];
    part.slices.push_back(slice);
    part.first = std::min(part.first, start.constant());
    part.end = std::max(part.end, start.constant() + size.constant());
  }
  if (parts[0].slices.empty() || parts[1].slices.empty()) return;
  if (std::max(parts[0].first, parts[1].first) < std::min(parts[0].end, parts[1].end)) return;
  for (const Columns& part : parts) {
    std::vector<Value*> operands = layer.operands;
    Value*& weight = operands[operand::kLinearWeight];
    weight = slice_axis(graph, weight, layer.integer("transposed") != 0, part.first, part.end - part.first, layer.name);
    for (const int index : {operand::kLinearBias, operand::kLinearScales}) {
      Value*& vector = operands[index];
      if (vector) vector = slice_axis(graph, vector, 0, part.first, part.end - part.first, layer.name);
    }
    Value* narrow = graph.add(Op::kLinear, operands, layer.attributes, layer.name);
    for (Node* slice : part.slices) {
      Attributes attributes = slice->attributes;
      Dim& start = std::get<Shape>(attributes.at("starts")).back();
      start = start - part.first;
      graph.replace_uses(slice->output(), graph.add(Op::kSlice, {narrow}, attributes, slice->name));
    }
  }
}

// The bias is one number for each key, and nothing else goes by positions, so any key may be left out.
bool ignores_positions(const Node& attention, const PaddingMask& padding) {
  const Value& bias = *attention.operands[operand::kAttentionBias];
  return padding.sight == PaddingMask::Sight::kEveryToken && !goes_by_distance(attention) &&
         bias.shape() == Shape{padding.mask->size(0), 1, 1, padding.mask->size(1)};
}

}  // namespace

int pack_keys(Graph& graph, const PaddedAttentions& padded, bool checks_ids, std::optional<Graph>* before) {
  std::set<const Node*> attentions;
  bool cuts_ends = false, zero_or_one = false;
  for (const auto& [node, padding] : padded.attentions) {
    if (padding.sight == PaddingMask::Sight::kUnknown) continue;
    attentions.insert(node);
    cuts_ends |= !ignores_positions(*node, padding);
    zero_or_one |= padding.must_be_zero_or_one;
  }
  if (attentions.empty()) return 0;

  ValueSet key_values = find_key_values(graph, attentions);
  for (const Node* node : graph.nodes()) {
    if (node->op == Op::kLinear) split_projection(graph, *node, key_values);
  }
  graph.tidy();
  if (before != nullptr && !*before) *before = copy_of(graph);
  key_values = find_key_values(graph, attentions);

  const Pattern covered = covered_rows(padded.mask, cuts_ends ? Needs::kFirstToken : Needs::kAnyToken, zero_or_one);
  const Keeping keeping{.layout = cuts_ends ? Keeping::Layout::kPositions : Keeping::Layout::kOrder};
  const Pattern kept = kept_tokens(padded.mask, keeping, op(Op::kNot, {covered}));
  Packer packer(graph, build(graph, kept, kPackingName), {.checks_ids = checks_ids, .hoistable = &key_values});
  for (Node* node : graph.nodes()) {
    if (!attentions.contains(node)) continue;
    packer.pack_keys(*node);
    if (cuts_ends) continue;
    Value* bias = node->operands[operand::kAttentionBias];
    graph.set_operand(node, operand::kAttentionBias, packer.to_row_starts(bias, {0, 3}));
  }
  graph.tidy();
  return static_cast<int>(attentions.size());
}

}  // namespace serrate::graph
