#include "graph/passes/packer.hpp"

#include "graph/analysis/interval.hpp"
#include "graph/operators/attention.hpp"
#include "graph/operators/layer.hpp"
#include "graph/rewrite/rewriter.hpp"
#include "serrate/attention.h"
#include "serrate/jagged.h"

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

  // From that order to the padded value's.
  Pattern restore(const Pattern& tokens_first, const Value& padded) const {
    Shape ordered;
    Integers back(order.size());
    for (int axis = 0; axis < std::ssize(back); ++axis) {
      ordered.push_back(shape[order[axis]]);
      back[order[axis]] = axis;
    }
    return reshape(transpose(reshape(tokens_first, ordered), back), padded.shape());
  }

  Shape shape;
  Integers order;
};

}  // namespace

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
  const bool holds_rows = is_float(value->dtype()) ||
                          (value->rank() > 2 && (value->dtype() == DType::kInt8 || value->dtype() == DType::kUInt8));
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
  const Pattern unpacked = op(Op::kUnpack, {existing(packed), existing(mask_), existing(offsets_)});
  return build(graph_, Separated(padded.shape(), axes, tokens_).restore(unpacked, padded), kPackingName);
}

// [batch, 1]: where each sequence starts, or with 1 where it ends.
Pattern Packer::offset_column(int first) const {
  const Pattern slice = op(Op::kSlice, {existing(offsets_)}).with("starts", Shape{first}).with("steps", Shape{1});
  return reshape(slice.with("shape", Shape{tokens_.batch}), {tokens_.batch, 1});
}

Pattern Packer::pool(const Pattern& rows, int64_t reduction) const {
  return op(Op::kPool, {rows, existing(offsets_)}).with("reduction", reduction);
}

Value* Packer::look_up(const TokenRead& read, std::optional<double> fill, bool is_at_start) {
  Value* packed = twin(read.node->operands[0], read.axes);
  Pattern rows = existing(packed), numbers = cast(op(Op::kRange, {}).with("shape", Shape{count_}), DType::kInt32);
  if (fill) {
    // Unpacking gives the other tokens the number 0, so that is the fill's row.
    Shape one_row = packed->shape();
    one_row[0] = 1;
    const Pattern filled = op(Op::kExpand, {number(packed->dtype(), *fill)}).with("shape", one_row);
    rows = op(Op::kConcat, {filled, rows}).with("axis", Attribute(int64_t{0}));
    numbers = numbers + number(DType::kInt32, 1);
  }
  const Pattern first = where(op(Op::kLess, {offset_column(0), offset_column(1)}),
                              offset_column(0) + number(DType::kInt32, 1), number(DType::kInt32, 0));
  const Pattern chosen = is_at_start ? first : read.in(op(Op::kUnpack, {numbers, existing(mask_), existing(offsets_)}));
  const Pattern found = op(Op::kGather, {rows, chosen})
                            .with("axis", Attribute(int64_t{0}))
                            .with("pools", Attribute(int64_t{1}))
                            .with("after_fill", Attribute(int64_t{fill.has_value()}));
  return build(graph_, reshape(found, read.node->output()->shape()), read.node->name);
}

Value* Packer::reduce(const Node& node, TokenAxes axes, double fill) {
  Value* packed = twin(node.operands[0], axes);
  const DType dtype = packed->dtype();
  const Pattern rows = reshape(existing(packed), {count_, product(std::span(packed->shape()).subspan(1))});
  Pattern result = pool(rows, node.op == Op::kReduceMax ? SERRATE_REDUCE_MAX : SERRATE_REDUCE_SUM);
  if (node.op == Op::kReduceMean) {
    // The sum may pass a 16-bit type's range where the mean does not.
    const Pattern sums = pool(cast(rows, DType::kFloat32), SERRATE_REDUCE_SUM);
    result = cast(sums / cast(size_tensor(tokens_.length), DType::kFloat32), dtype);
  } else if (node.op == Op::kReduceMax) {
    // The fill takes part in each row that lost a token. The pool gives zeros for a row that lost all.
    const Pattern kept = offset_column(1) - offset_column(0), lowest = number(dtype, -kInfinity);
    const Pattern is_cut = op(Op::kLess, {kept, cast(size_tensor(tokens_.length), DType::kInt32)});
    result =
        op(Op::kMax, {where(cast(kept, DType::kBool), result, lowest), where(is_cut, number(dtype, fill), lowest)});
  }
  const Value& y = *node.output();
  return build(graph_, Separated(y.shape(), axes, tokens_).restore(result, y), node.name);
}

Value* Packer::weighted_sum(const Node& node) {
  const auto wide = [&](int index, TokenAxes axes) {
    return cast(existing(twin(node.operands[index], axes)), DType::kFloat32);
  };
  const Pattern sums = pool(wide(0, {0, 2}) * wide(1, {}), SERRATE_REDUCE_SUM);
  return build(graph_, reshape(cast(sums, node.output()->dtype()), node.output()->shape()), node.name);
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
  const Pattern rows = cast(offset_column(0), DType::kInt64) + op(Op::kRange, {}).with("shape", Shape{tokens_.length});
  const Pattern packed = reshape(existing(twin(value, axes)), {count_});
  const Pattern moved = op(Op::kGather, {packed, op(Op::kMin, {rows, size_tensor(count_ - 1)})});
  return build(graph_, reshape(moved.with("axis", Attribute(int64_t{0})), value->shape()), kPackingName);
}

Value* Packer::bias_at_row_starts(Value* bias) {
  Shape shape = bias->shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  Pattern moved = reshape(existing(bias), shape);
  shape[0] = tokens_.batch;
  const auto expand = [](const Pattern& x, const Shape& to) { return op(Op::kExpand, {x}).with("shape", to); };
  const Pattern range = op(Op::kRange, {}).with("shape", Shape{tokens_.length});
  Value* positions = to_row_starts(build(graph_, expand(range, mask_->shape()), kPackingName), {});
  for (const int64_t axis : {2, 3}) {
    if (shape[axis] == 1) continue;
    Shape along{tokens_.batch, 1, 1, 1};
    along[axis] = tokens_.length;
    const Pattern indices = expand(reshape(existing(positions), along), shape);
    moved = op(Op::kGatherElements, {expand(moved, shape), indices}).with("axis", axis);
  }
  return build(graph_, moved, kPackingName);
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
