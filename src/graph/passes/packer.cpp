#include "graph/passes/packer.hpp"

#include "graph/rewrite/rewriter.hpp"

namespace serrate::graph {
namespace {

// How far before the first attention packing may move.
constexpr int kMostHoisted = 64;

// `first`, and then the entries of the axes that do not count tokens.
Shape packed_list(const Dim& first, const Shape& list, TokenAxes axes) {
  Shape packed{first};
  for (int axis = 0; axis < std::ssize(list); ++axis) {
    if (!axes.has(axis)) packed.push_back(list[axis]);
  }
  return packed;
}

int64_t packed_axis(int64_t axis, TokenAxes axes) {
  int64_t packed = 1;
  for (int before = 0; before < axis; ++before) packed += !axes.has(before);
  return packed;
}

// A padded value's shape with both token axes present and apart, and the order that puts those first.
struct Separated {
  Separated(Shape padded, TokenAxes axes, const Tokens& tokens) : shape(std::move(padded)) {
    const int missing = std::max(0, -std::min(axes.batch, axes.length));
    shape.insert(shape.begin(), missing, 1);
    axes = {axes.batch + missing, axes.length + missing};
    if (axes.is_merged()) {
      shape[axes.batch] = tokens.batch;
      shape.insert(shape.begin() + ++axes.length, tokens.length);
    }
    order = {axes.batch, axes.length};
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (!axes.has(axis)) order.push_back(axis);
    }
  }

  Shape shape;
  Integers order;
};

}  // namespace

Packer::Packer(Graph& graph, Value* mask, bool must_be_zero_or_one)
    : graph_(graph),
      tokens_{mask->size(0), mask->size(1)},
      count_(graph.add_token_count()),
      mask_(mask),
      offsets_(graph.add(Op::kOffsets, {mask},
                         {{"tokens", Shape{count_}}, {"zero_or_one", int64_t{must_be_zero_or_one}}}, kPackingName)) {}

Value* Packer::twin(Value* value, TokenAxes axes, int depth) {
  const std::tuple key{value, axes.batch, axes.length};
  if (const auto found = twins_.find(key); found != twins_.end()) return found->second;
  const Node* node = value->producer;
  if (node && node->op != Op::kAttention && depth < kMostHoisted && is_float(value->dtype()) &&
      tokens_.fill(*value, axes) && tokens_.operand_axes(*node, axes)) {
    add_twin(*node, axes, depth + 1);
    return twins_.at(key);
  }
  return twins_[key] = pack(value, axes);
}

Value* Packer::pack(Value* value, TokenAxes axes) {
  const auto is_shared = [&](int axis) { return axis < 0 || value->size(axis) == 1; };
  if (is_shared(axes.batch) && is_shared(axes.length)) {
    return build(graph_, reshape(existing(value), packed_list(1, value->shape(), axes)), kPackingName);
  }
  const Separated apart(value->shape(), axes, tokens_);
  const Pattern tokens_first = transpose(reshape(existing(value), apart.shape), apart.order);
  const Pattern packed = op(Op::kPack, {tokens_first, existing(mask_), existing(offsets_)});
  return build(graph_, reshape(packed, packed_list(count_, value->shape(), axes)), kPackingName);
}

Value* Packer::unpack(Value* packed, const Value& padded, TokenAxes axes) {
  const Separated apart(padded.shape(), axes, tokens_);
  Integers back(apart.order.size());
  for (int axis = 0; axis < std::ssize(back); ++axis) back[apart.order[axis]] = axis;
  const Pattern unpacked = op(Op::kUnpack, {existing(packed), existing(mask_), existing(offsets_)});
  return build(graph_, reshape(transpose(unpacked, back), padded.shape()), kPackingName);
}

Value* Packer::first_tokens(Value* packed) {
  Value* starts =
      graph_.add(Op::kSlice, {offsets_}, {{"starts", Shape{0}}, {"steps", Shape{1}}, {"shape", Shape{tokens_.batch}}},
                 kPackingName);
  return graph_.add(Op::kGather, {packed, starts}, {{"axis", int64_t{0}}}, kPackingName);
}

Node* Packer::add_twin(const Node& node, TokenAxes axes, int depth) {
  const OperandAxes operand_axes = *tokens_.operand_axes(node, axes);
  const size_t rank = packed_list(count_, node.output()->shape(), axes).size();
  const bool broadcasts = traits_of(node.op).elementwise || node.op == Op::kExpand || node.op == Op::kEmbeddingNorm;
  std::vector<Value*> operands = node.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i] || !operand_axes[i] || operands[i]->rank() == 0) continue;
    operands[i] = twin(operands[i], *operand_axes[i], depth);
    if (!broadcasts) continue;
    // Broadcasting aligns the last axes, but the tokens must stay first.
    Shape shape = operands[i]->shape();
    shape.insert(shape.begin() + 1, rank - (node.op == Op::kEmbeddingNorm) - shape.size(), 1);
    operands[i] = build(graph_, reshape(existing(operands[i]), shape), kPackingName);
  }
  if (node.op == Op::kAttention) {
    operands[operand::kAttentionMask] = mask_;
    operands[operand::kAttentionOffsets] = offsets_;
  }
  Node* added = graph_.add_node(node.op, operands, packed_attributes(node, axes, operand_axes), node.name);
  for (size_t i = 0; i < node.outputs.size(); ++i)
    twins_[{node.outputs[i], axes.batch, axes.length}] = added->outputs[i];
  return added;
}

Attributes Packer::packed_attributes(const Node& node, TokenAxes axes, const OperandAxes& operands) const {
  Attributes attributes = node.attributes;
  for (auto& [key, value] : attributes) {
    if (key == "shape") value = packed_list(count_, node.dims(key), axes);
    if (key == "starts") value = packed_list(0, node.dims(key), axes);
    if (key == "steps") value = packed_list(1, node.dims(key), axes);
    if (key != "permutation") continue;
    Integers permutation{0};
    for (const int64_t from : node.integers(key)) {
      if (!operands[0]->has(from)) permutation.push_back(packed_axis(from, *operands[0]));
    }
    value = permutation;
  }
  const bool has_axis =
      node.op == Op::kConcat || node.op == Op::kCumulativeSum || node.op == Op::kSoftmax || node.op == Op::kGather;
  if (has_axis && operands[0]) attributes["axis"] = packed_axis(node.integer("axis"), *operands[0]);
  return attributes;
}

}  // namespace serrate::graph
