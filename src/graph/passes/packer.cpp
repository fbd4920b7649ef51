#include "graph/passes/packer.hpp"

#include "graph/operators/attention.hpp"
#include "graph/operators/layer.hpp"
#include "graph/rewrite/rewriter.hpp"
#include "serrate/attention.h"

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

Pattern covered_rows(Value* mask, Needs needs, bool zero_or_one) {
  const Pattern real = cast(existing(mask), DType::kBool);
  const auto in_rows = [&](Op reduction, const Pattern& x) {
    return op(reduction, {x}).with("shape", Shape{mask->size(0), 1});
  };
  const Shape first{mask->size(0), min(mask->size(1), 1)};
  const Pattern searched =
      needs == Needs::kFirstToken
          ? op(Op::kSlice, {real}).with("starts", Shape{0, 0}).with("steps", Shape{1, 1}).with("shape", first)
          : real;
  const Pattern has_token = needs == Needs::kNothing ? Pattern() : in_rows(Op::kReduceMax, searched);
  if (!zero_or_one) return has_token;
  const Pattern is_plain = in_rows(Op::kReduceMin, op(Op::kEqual, {cast(real, mask->dtype()), existing(mask)}));
  return has_token.get() ? op(Op::kAnd, {has_token, is_plain}) : is_plain;
}

Pattern up_to_last_token(Value* mask, const Pattern& covered) {
  const Pattern positions = op(Op::kRange, {}).with("shape", Shape{mask->size(1)});
  const Pattern tokens = where(cast(existing(mask), DType::kBool), positions, number(DType::kInt64, -1));
  const Pattern last = op(Op::kReduceMax, {tokens}).with("shape", Shape{mask->size(0), 1});
  return op(Op::kLessOrEqual,
            {positions, covered.get() ? where(covered, last, number(DType::kInt64, INT32_MAX)) : last});
}

const Value* table_of_ids(const Node& node, size_t operand) {
  if (node.op == Op::kGather) return operand == 1 && node.integer("axis") == 0 ? node.operands[0] : nullptr;
  return role_of(node, operand) == Role::kIds ? node.operands[operand + 1] : nullptr;
}

Packer::Packer(Graph& graph, Value* mask, const Options& options)
    : graph_(graph),
      options_(options),
      tokens_{mask->size(0), mask->size(1)},
      count_(graph.add_token_count()),
      mask_(mask),
      offsets_(graph.add(Op::kOffsets, {mask},
                         {{"tokens", Shape{count_}}, {"zero_or_one", int64_t{options.must_be_zero_or_one}}},
                         kPackingName)) {}

Value* Packer::twin(Value* value, TokenAxes axes, int depth) {
  const std::tuple key{value, axes.batch, axes.length};
  if (const auto found = twins_.find(key); found != twins_.end()) return found->second;
  const Node* node = value->producer;
  // Ids and masks are packed as they are. Rows of bytes are quantised floats.
  const bool holds_rows = is_float(value->dtype()) || (value->rank() > 2 && (value->dtype() == DType::kInt8 || value->dtype() == DType::kUInt8));
  if (node && node->op != Op::kAttention && depth < kMostHoisted && holds_rows &&
      (!options_.hoistable || options_.hoistable->contains(value)) && tokens_.fill(*value, axes) &&
      tokens_.operand_axes(*node, axes)) {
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

Value* Packer::starts(const Dim& count) {
  return graph_.add(Op::kSlice, {offsets_}, {{"starts", Shape{0}}, {"steps", Shape{1}}, {"shape", Shape{count}}},
                    kPackingName);
}

Value* Packer::first_tokens(Value* packed, const Dim& count) {
  return graph_.add(Op::kGather, {packed, starts(count)}, {{"axis", int64_t{0}}}, kPackingName);
}

void Packer::pack_keys(Node& attention) {
  for (const int side : {operand::kKey, operand::kValue}) {
    graph_.set_operand(&attention, side, twin(attention.operands[side], {}));
  }
  graph_.set_operand(&attention, operand::kAttentionMask, mask_);
  graph_.set_operand(&attention, operand::kAttentionOffsets, offsets_);
  attention.attributes["align"] = int64_t{SERRATE_ALIGN_TOP_LEFT};
}

Value* Packer::to_row_starts(Value* value, TokenAxes axes) {
  // What follows a row's last token is never read, and only has to be in range.
  const Pattern rows = cast(reshape(existing(starts(tokens_.batch)), {tokens_.batch, 1}), DType::kInt64) +
                       op(Op::kRange, {}).with("shape", Shape{tokens_.length});
  const Pattern packed = reshape(existing(twin(value, axes)), {count_});
  const Pattern moved = op(Op::kGather, {packed, op(Op::kMin, {rows, size_tensor(count_ - 1)})});
  return build(graph_, reshape(moved.with("axis", Attribute(int64_t{0})), value->shape()), kPackingName);
}

// The ids plus a look-up of zeros, which faults where the table's would.
Value* Packer::checked(Value* ids, const Value& table) {
  const Pattern zeros = op(Op::kExpand, {number(ids->dtype(), 0)}).with("shape", Shape{table.size(0)});
  const Pattern found = op(Op::kGather, {zeros, existing(ids)}).with("axis", Attribute(int64_t{0}));
  return build(graph_, existing(ids) + found, kPackingName);
}

Node* Packer::add_twin(const Node& node, TokenAxes axes, int depth) {
  const OperandAxes operand_axes = *tokens_.operand_axes(node, axes);
  const size_t rank = packed_list(count_, node.output()->shape(), axes).size();
  const bool broadcasts = traits_of(node.op).elementwise || node.op == Op::kExpand;
  std::vector<Value*> operands = node.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i] || !operand_axes[i] || operands[i]->rank() == 0) continue;
    const Value* table = options_.checks_ids ? table_of_ids(node, i) : nullptr;
    operands[i] = twin(table ? checked(operands[i], *table) : operands[i], *operand_axes[i], depth);
    const bool is_ids = role_of(node, i) == Role::kIds;
    if (!broadcasts && !is_ids) continue;
    // Broadcasting aligns the last axes, but the tokens must stay first.
    Shape shape = operands[i]->shape();
    shape.insert(shape.begin() + 1, rank - is_ids - shape.size(), 1);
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
