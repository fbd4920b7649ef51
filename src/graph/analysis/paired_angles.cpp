// The table is written again at half its width, operator by operator, back to where its columns were doubled.
#include "graph/analysis/paired_angles.hpp"

#include <cstring>

#include "graph/ir/infer.hpp"

namespace serrate::graph {
namespace {

constexpr int kMostHalvings = 64;

class Halver {
 public:
  Halver(int64_t pairs, bool interleaved) : pairs_(pairs), interleaved_(interleaved) {}

  std::optional<Pattern> halve(Value* x) {
    if (x->rank() == 0 || x->size(-1) == 1) return existing(x);
    if (++steps_ > kMostHalvings || x->size(-1) != 2 * pairs_) return std::nullopt;
    if (x->constant) return of_constant(x, *x->constant);
    if (!x->producer) return std::nullopt;
    const Node& node = *x->producer;
    const int last = x->rank() - 1;
    if (traits_of(node.op).elementwise) return copy(node, 0, node.operands.size());
    switch (node.op) {
      case Op::kConcat:
        return !interleaved_ && is_twice(node, last) ? std::optional(existing(node.operands[0])) : std::nullopt;
      case Op::kReshape:
        if (node.operands[0]->size(-1) != x->size(-1)) return of_repeated(*node.operands[0], halved(*x));
        return copy(node, 0, 1);
      case Op::kExpand:
        return copy(node, 0, 1);
      case Op::kTranspose:
        return node.integers("permutation").back() == last ? copy(node, 0, 1) : halve_axis(x, last);
      case Op::kSlice:
        return node.dims("starts").back() == 0 && node.dims("steps").back() == 1 ? of_rows(x) : std::nullopt;
      case Op::kGather:
        if (node.integer("axis") < node.operands[0]->rank() - 1) return of_rows(x);
        return node.operands[1]->rank() > 0 ? copy(node, 1, 2) : std::nullopt;
      default:
        return std::nullopt;
    }
  }

 private:
  static bool is_twice(const Node& concat, int axis) {
    return concat.integer("axis") == axis && concat.operands.size() == 2 && concat.operands[0] == concat.operands[1];
  }

  // For a table that is computed with its channels on another axis, as ONNX Runtime's optimiser leaves it.
  std::optional<Pattern> halve_axis(Value* x, int axis) {
    if (axis < 0 || x->size(axis) == 1) return existing(x);
    if (++steps_ > kMostHalvings || !x->producer || interleaved_) return std::nullopt;
    const Node& node = *x->producer;
    if (node.op == Op::kConcat) return is_twice(node, axis) ? std::optional(existing(node.operands[0])) : std::nullopt;
    PatternNode made{.kind = PatternNode::Kind::kOperator, .op = node.op, .attributes = node.attributes};
    if (made.attributes.contains("shape")) std::get<Shape>(made.attributes["shape"])[axis] = pairs_;
    for (Value* operand : node.operands) {
      const std::optional<int> own = operand ? axis_before(node, *operand, axis) : std::nullopt;
      const std::optional<Pattern> part = own ? halve_axis(operand, *own) : std::nullopt;
      if (!part) return std::nullopt;
      made.operands.push_back(*part);
    }
    return Pattern(std::move(made));
  }

  // Where an axis of the node's result lies in an operand. It is negative if the operand lacks it.
  static std::optional<int> axis_before(const Node& node, const Value& x, int axis) {
    const Value& y = *node.output();
    if (traits_of(node.op).elementwise || node.op == Op::kExpand) return axis - y.rank() + x.rank();
    if (node.op == Op::kTranspose) return static_cast<int>(node.integers("permutation")[axis]);
    for (int own = 0; node.op == Op::kReshape && own < x.rank(); ++own) {
      if (x.size(own) == y.size(axis) && product(leading(x, own)) == product(leading(y, axis))) return own;
    }
    return std::nullopt;
  }

  Shape halved(const Value& x) const { return joined(leading(x, x.rank() - 1), Shape{pairs_}); }

  // The node again, with the operands from `first` to `end` halved.
  std::optional<Pattern> copy(const Node& node, size_t first, size_t end) {
    PatternNode made{.kind = PatternNode::Kind::kOperator, .op = node.op, .attributes = node.attributes};
    if (made.attributes.contains("shape")) made.attributes["shape"] = halved(*node.output());
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const std::optional<Pattern> part = i >= first && i < end ? halve(node.operands[i]) : existing(node.operands[i]);
      if (!part) return std::nullopt;
      made.operands.push_back(*part);
    }
    return Pattern(std::move(made));
  }

  // A long table is not halved itself, since each layer would fold a copy of it.
  std::optional<Pattern> of_rows(Value* rows) {
    const Value& table = *rows->producer->operands[0];
    if (table.size(-1) != rows->size(-1)) return std::nullopt;
    return table.constant ? of_constant(rows, *table.constant) : copy(*rows->producer, 0, 1);
  }

  // `rows` are some of the table's.
  std::optional<Pattern> of_constant(Value* rows, const Constant& table) const {
    const int64_t run = (interleaved_ ? 1 : pairs_) * size_of(table.dtype());
    const auto* bytes = static_cast<const char*>(table.data());
    for (int64_t at = 0; at < table.bytes(); at += 2 * run) {
      if (std::memcmp(bytes + at, bytes + at + run, run) != 0) return std::nullopt;
    }
    Shape steps(rows->rank(), 1);
    steps.back() = interleaved_ ? 2 : 1;
    return op(Op::kSlice, {existing(rows)})
        .with("starts", Shape(rows->rank(), 0))
        .with("steps", steps)
        .with("shape", halved(*rows));
  }

  // x has an axis of two copies, which a reshape then merges into the columns.
  std::optional<Pattern> of_repeated(const Value& x, const Shape& wanted) const {
    for (int axis = 0; x.producer && axis < x.rank(); ++axis) {
      if (x.size(axis) != 2 || product(trailing(x, axis + 1)) != (interleaved_ ? 1 : pairs_)) continue;
      const Node& node = *x.producer;
      if (node.op == Op::kConcat && is_twice(node, axis)) return reshape(existing(node.operands[0]), wanted);
      if (node.op != Op::kExpand) break;
      Value* once = node.operands[0];
      if (x.rank() - axis <= once->rank() && once->size(axis - x.rank()) != 1) break;
      Shape shape = x.shape();
      shape[axis] = 1;
      return reshape(op(Op::kExpand, {existing(once)}).with("shape", shape), wanted);
    }
    return std::nullopt;
  }

  int64_t pairs_;
  bool interleaved_;
  int steps_ = 0;
};

}  // namespace

std::optional<Pattern> one_of_each_pair(Value& table, bool interleaved) {
  if (table.rank() == 0 || !table.size(-1).is_constant() || table.size(-1).constant() < 2) return std::nullopt;
  return Halver(table.size(-1).constant() / 2, interleaved).halve(&table);
}

}  // namespace serrate::graph
